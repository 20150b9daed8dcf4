"""What a failure is a sign of, which decides what can explain it."""

from typing import Literal

Symptom = Literal["late", "gone", "thin", "surge", "nulls", "repeats", "orphans", "values", "schema", "error", "build"]
