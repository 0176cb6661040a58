"""The templates. Every value put into one is escaped."""

from functools import cache
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from mmagent.fingerprints import model_title
from mmagent.realx_bench.report import wording


def template(name: str) -> Template:
    return _environment().get_template(name)


def asset(name: str) -> str:
    return (files(__package__) / "templates" / name).read_text(encoding="utf-8")


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    for name in ("percent", "signed", "span", "signed_span", "duration", "subset_title", "clip"):
        environment.filters[name] = getattr(wording, name)
    environment.filters["commas"] = "{:,.0f}".format
    environment.filters["model_title"] = model_title
    return environment
