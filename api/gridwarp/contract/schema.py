"""How options are validated, whether they come as form fields, keywords or a message's fields."""

import pickle
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any, Self, cast

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator

from gridwarp.contract.errors import InvalidInputError
from gridwarp.contract.spelling import (
    RANKS,
    choices_of,
    rank_of,
    read_choice,
    read_if_table,
    read_list,
    read_name,
    spell,
)
from gridwarp.contract.suggestions import advise

_PLAIN = frozenset({str, int, float, bool, type(None)})
_MAX_KEY_BYTES, _MAX_ITEMS = 4096, 64


class Schema(BaseModel):
    """A set of options. It accepts any case, and other libraries' names and values."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    @classmethod
    def takes(cls, name: str) -> bool:
        """Tell whether `parse` knows an option by this name."""
        return name in cls.model_fields or read_name(name) in cls.model_fields

    @classmethod
    def rank_of_one(cls, name: str) -> int | None:
        """Give the rank that an option has for one image, or None if it is no small array."""
        return RANKS.get(name)

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validate form fields or keyword arguments. `None` and blank text count as left out.

        Raises:
            InvalidInputError: Its detail names each option at fault.
        """
        key = key_of(values)
        return cast(Self, _parse_once(cls, key)) if key else cls._parse(values)

    @classmethod
    def _parse(cls, values: Mapping[str, Any]) -> Self:
        given: dict[str, Any] = {}
        for typed, value in values.items():
            if is_blank(value):
                continue
            name = read_name(typed)
            if name not in cls.model_fields:
                raise InvalidInputError(
                    f"Unknown option {typed[:80]!r}.{advise(typed, cls.model_fields)} "
                    f"The options here are: {', '.join(sorted(cls.model_fields))}.",
                    code="unknown_field",
                )
            if name in given:
                detail = f"Option `{name}` is given twice, once as {typed!r}. Keep one."
                raise InvalidInputError(detail, code="invalid_option")
            given[name] = value
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise InvalidInputError(_explain(error), code="invalid_option") from None

    @classmethod
    def unchecked(cls, **values: Any) -> Self:
        """Make options of values that are valid already. It is quicker than `model_construct`."""
        return cast(Self, _defaults_of(cls)).model_copy(update=values)

    def given(self) -> dict[str, Any]:
        """Give the options that were not left out, which `parse` reads back."""
        names = self.model_fields_set
        return {k: v for k, v in vars(self).items() if k in names and v is not None}

    def batched(self) -> dict[str, tuple[Any, ...]]:
        """Give the options, such as `matrix` or `boxes`, that hold N arrays and not one."""
        arrays = ((name, rank, vars(self).get(name)) for name, rank in RANKS.items())
        return {
            name: array
            for name, rank, array in arrays
            if isinstance(array, tuple) and (not array or rank_of(array) > rank)
        }

    def with_values(self, values: Mapping[str, Any]) -> Self:
        """Validate a copy in which some of the options that `batched` names have other values."""
        return self.parse({**self.given(), **values})

    def for_images(self, indices: range, count: int) -> Self:
        """Give the options for the images at `indices`, with their share of N matrices or boxes."""
        own = {}
        for name, array in self.batched().items():
            if len(array) == count:
                some = array[indices.start : indices.stop]
                own[name] = some if len(some) > 1 else some[0]
            elif 1 not in (count, len(array)):
                raise InvalidInputError(
                    f"`{name}` is a batch of {len(array)}, and there are {count} images. "
                    "Give one for all, or one for each.",
                    code="batch_mismatch",
                )
        return self.with_values(own) if own else self

    def to_form(self) -> dict[str, str]:
        """Give the options that were not left out, as the text of form fields."""
        return {name: spell(value) for name, value in self.given().items()}

    @field_validator("*", mode="before")
    @classmethod
    def _read_as_typed(cls, value: Any, info: ValidationInfo) -> Any:
        if info.field_name in RANKS:
            return read_if_table(info.field_name, value)
        annotation = cls.model_fields[str(info.field_name)].annotation
        if choices := tuple(choices_of(annotation)):
            words = [read_choice(word, choices) for word in read_list(value)]
            return words[0] if len(words) == 1 else words
        return value.strip() if isinstance(value, str) else value


def key_of(values: Mapping[str, Any]) -> bytes | None:
    """Pickle a few plain values as a cache key. None if they are long, or hold other objects.

    A pickle tells apart what equality does not, such as 0.0 and -0.0, or 1 and True.
    """
    if not all(map(_is_plain, values.values())):
        return None
    key = pickle.dumps(dict(values))
    return key if len(key) <= _MAX_KEY_BYTES else None


def _is_plain(value: object) -> bool:
    if type(value) is tuple or type(value) is list:
        return len(value) <= _MAX_ITEMS and all(type(item) in _PLAIN for item in value)
    return type(value) in _PLAIN


@lru_cache(maxsize=256)
def _parse_once(schema: type[Schema], key: bytes) -> Schema:
    return schema._parse(pickle.loads(key))


@cache
def _defaults_of(schema: type[Schema]) -> Schema:
    return schema.model_construct()


def is_blank(value: object) -> bool:
    """Tell whether a value counts as left out."""
    return value is None or (isinstance(value, str) and not value.strip())


def _explain(error: ValidationError) -> str:
    # A list with a bad item also fails its length check; the first complaint is the useful one.
    sentences: dict[object, str] = {}
    for fault in error.errors():
        option = fault["loc"][0] if fault["loc"] else None
        message = fault["msg"].removeprefix("Value error, ")
        sentences.setdefault(option, f"Option `{option}`: {message}." if option else f"{message}.")
    return " ".join(sentences.values())
