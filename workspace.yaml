load_from:
  - python_file: definitions.py
