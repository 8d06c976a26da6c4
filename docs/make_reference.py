"""Write docs/reference/ from the commands' help and the public docstrings. `make reference` runs it."""

import inspect
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import typer

import replens
from replens.cli import app
from replens.serving.exported import ExportedModel

FOLDER = Path(__file__).parent / "reference"
HEADING = "# {}\n\nGenerated from {} by `make reference`."


def command_sections(command: typer.core.TyperCommand | typer.core.TyperGroup, name: str) -> Iterator[str]:
    """A section for a command, or for each command in a group."""
    if hasattr(command, "commands"):
        for word, member in command.commands.items():
            yield from command_sections(member, f"{name} {word}")
        return
    usage, rows = [name], []
    for parameter in command.params:
        if parameter.param_type_name == "argument":
            spelling = parameter.name.upper() + ("..." if parameter.nargs == -1 else "")
            usage.append(spelling if parameter.required else f"[{spelling}]")
        else:
            value = "" if parameter.is_flag else parameter.metavar or parameter.name.upper()
            spelling = f"{', '.join(parameter.opts)} {value}".strip()
        default = "" if parameter.default in (None, "") or parameter.default is False else f"`{parameter.default}`"
        meaning = (parameter.help or "").replace("|", r"\|")
        rows.append(f"| `{spelling}` | {'required' if parameter.required else default} | {meaning} |")
    yield f"## {name}\n\n`{' '.join(usage)}`\n\n{inspect.cleandoc(command.help)}"
    if rows:
        yield "\n".join(["| Argument or option | Default | Meaning |", "|---|---|---|", *rows])


def signature(member: Callable) -> str:
    """The parameters and their defaults. Annotations print differently from one Python or library to the next."""
    parameters = inspect.signature(member).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return str(inspect.Signature(bare))


def markdown(docstring: str) -> Iterator[str]:
    """Args and Attributes become lists, and Example a code block."""
    parts = re.split(r"^(Args|Attributes|Returns|Raises|Example):\n", docstring, flags=re.M)
    yield parts[0].strip()
    for title, indented in zip(parts[1::2], parts[2::2], strict=True):
        body = inspect.cleandoc("\n" + indented)
        if title == "Example":
            body = f"```pycon\n{body.replace('  # doctest: +SKIP', '')}\n```"
        elif title != "Returns":
            body = re.sub(r"^(\S[^:\n]*):", r"- `\1`:", body, flags=re.M)
        yield f"**{title}**\n\n{body}"


def api_sections(member: object, name: str, level: str = "##") -> Iterator[str]:
    """A section for a function, or for a class and each documented method that replens defines."""
    yield f"{level} {name}"
    if inspect.isroutine(member) or "\nArgs:" in inspect.getdoc(member):
        yield f"`{name}{signature(member)}`"
    yield from markdown(inspect.getdoc(member))
    for method, value in inspect.getmembers(member, inspect.isroutine) if inspect.isclass(member) else ():
        if (
            not method.startswith("_")
            and value.__doc__
            and str(getattr(value, "__module__", "")).startswith("replens.")
        ):
            yield from api_sections(value, f"{name}.{method}", "###")


def pages() -> dict[str, str]:
    """The text of each page, by its file name."""
    commands = [HEADING.format("Commands", "`replens COMMAND --help`")]
    commands += command_sections(typer.main.get_command(app), "replens")
    api = [HEADING.format("Python API", "the docstrings")]
    for name in sorted(dir(replens), key=str.lower):
        api += api_sections(getattr(replens, name), f"replens.{name}")
    api += api_sections(ExportedModel, "ExportedModel")
    return {"commands.md": "\n\n".join(commands) + "\n", "api.md": "\n\n".join(api) + "\n"}


if __name__ == "__main__":
    for file, text in pages().items():
        (FOLDER / file).write_text(text, encoding="utf-8")
