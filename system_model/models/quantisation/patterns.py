"""Finding a module in a checkpoint's lists of names.

A module has several spellings, since families and libraries name it differently. A spelling begins at `layers`.
"""

import re
from collections.abc import Iterable, Sequence

from ....common.errors import InputError

_ROOT = re.compile(r"^((model|language_model|backbone|transformer)\.)+(?=layers|lm_head)")
_OTHER_ROOTS = {
    "language_model": ("model.language_model.", "language_model.model.", "language_model."),
    "backbone": ("backbone.",),
    "transformer": ("transformer.",),
}
_REGEX = "re:"
_ANY_LINEAR = "Linear"


class Patterns:
    """Names, regular expressions and the class `Linear`, as compressed-tensors matches them.

    With `globs`, as in every other tool, a name may have wildcards, and stands for all that lies inside its module.
    """

    def __init__(self, entries: Iterable[str], source: object, *, globs: bool) -> None:
        self.entries = list(entries)
        names = {_ROOT.sub("", entry).strip("."): entry for entry in self.entries if not entry.startswith(_REGEX)}
        # Most names begin at a layer, and a lookup is quicker than thousands of expressions.
        self._names = {name: entry for name, entry in names.items() if not globs or _is_whole_path(name)}
        self._globs = [(_glob(name), entry) for name, entry in names.items() if name not in self._names]
        self._any_glob = re.compile("|".join(glob.pattern for glob, _ in self._globs) or "(?!)")
        self._reaches_inside, self._has_class = globs, _ANY_LINEAR in names
        self._expressions = [(_compile(each, source), each) for each in sorted(self.entries) if each.startswith(_REGEX)]

    def find(self, spellings: Sequence[str]) -> str | None:
        """The most specific entry that matches: a name, then a regular expression, then the class."""
        for spelling in spellings:
            path = spelling
            while path:
                if path in self._names:
                    return self._names[path]
                path = path.rpartition(".")[0] if self._reaches_inside else ""
            if self._any_glob.match(spelling):
                return next(entry for glob, entry in self._globs if glob.match(spelling))
        for expression, entry in self._expressions:
            if any(map(expression.match, _full_names(spellings, entry))):
                return entry
        return _ANY_LINEAR if self._has_class else None


def _is_whole_path(name: str) -> bool:
    return name.startswith("layers.") and "*" not in name


def _glob(name: str) -> re.Pattern[str]:
    start = "" if name.startswith("layers") else r"(?:.*\.)?"
    return re.compile(start + ".*".join(map(re.escape, name.split("*"))) + r"(?:\.|$)")


def _compile(entry: str, source: object) -> re.Pattern[str]:
    try:
        return re.compile(entry.removeprefix(_REGEX))
    except re.error as error:
        raise InputError(f"{source}: the pattern {entry!r:.60} is malformed: {error.msg}") from error


def _full_names(spellings: Sequence[str], expression: str) -> list[str]:
    roots = ["model.", *(root for word, roots in _OTHER_ROOTS.items() if word in expression for root in roots)]
    names = [root + each for each in spellings for root in (roots if each.startswith("layers") else ["", *roots])]
    if "(?!" not in expression and "(?<!" not in expression:
        return names
    # A negation would match every wrong spelling, so it meets only the one that is most like its own words.
    words = set(re.findall(r"\w+", expression))
    return [max(names, key=lambda name: len(words.intersection(name.split("."))))]
