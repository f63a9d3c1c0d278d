"""A proposed plan as YAML that a person can edit."""

import re

import yaml

from okstra_workers.cli.terminal import as_text
from okstra_workers.model.receipt import ProposedPlan

_HEADING = "# Packets take the same fields as in a job.\n"


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        # Only in double quotes do the escapes that protect a terminal read back as the same text.
        needs_quotes = as_text(text) != text or re.fullmatch(r"[-+.\deE]*\d", text)
        style = '"' if needs_quotes else "|" if "\n" in text else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def plan_yaml(plan: ProposedPlan) -> str:
    fields = plan.model_dump(mode="json", exclude_defaults=True)
    return _HEADING + as_text(
        yaml.dump(fields, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100)
    )
