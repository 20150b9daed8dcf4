"""Writes the model's rule file out. In some runs its rules come through a pattern, a template or variables."""

import json
from dataclasses import replace

WAYS = ("pattern", "template", "variable")
PATTERN, TEMPLATE = "shop.ord*", "order_rules"


class RuleFiles:
    def __init__(self, root, table, settings, through):
        self._root, self._table, self._settings, self.through = root, table, settings, through
        self._own_path = root / "rules/orders.yaml"
        self._rules_path = root / "rules/pattern.yaml" if "pattern" in through else self._own_path
        self.template_path = root / "rules/template.yaml"

    def write(self, file, more=""):
        """Only the files that differ are written, so an edit of a variable or a template touches nothing else."""
        rules, settings = file.rules, self._settings
        if "variable" in self.through:
            settings = settings | {"vars": {rule.kind: rule.limit for rule in rules if rule.limit is not None}}
            rules = [rule if rule.limit is None else replace(rule, limit=f"${{{rule.kind}}}") for rule in rules]
        checks, texts = [rule.entry() for rule in rules], {self._root / "dq.yaml": json.dumps(settings)}
        if "template" in self.through and checks:
            texts[self.template_path] = f"template: {TEMPLATE}\nchecks: {json.dumps(checks)}\n"
            checks = [{"use": TEMPLATE}]
        else:
            self.template_path.unlink(missing_ok=True)
        texts[self._own_path] = f"table: {self._table}\n"
        texts[self._rules_path] = file.text(PATTERN if "pattern" in self.through else self._table, checks) + more
        for path, text in texts.items():
            if not path.exists() or path.read_text() != text:
                path.write_text(text)

    def needed(self, file):
        """The files without which the table would lose its rules."""
        return [self._rules_path, *([self.template_path] if "template" in self.through and file.rules else [])]
