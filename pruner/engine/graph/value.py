"""Defines the immutable base class of the graph's nodes."""

from annotationlib import Format, get_annotations
from typing import Any, ClassVar, Self, dataclass_transform


@dataclass_transform(frozen_default=True)
class Value:
    """A frozen dataclass that caches its hash, which would otherwise traverse a whole graph.
    It also avoids the import time of `dataclasses`."""

    __match_args__: ClassVar[tuple[str, ...]] = ()
    compared_fields: ClassVar[tuple[str, ...]] = ()
    key_fields: ClassVar[tuple[str, ...]] = ()
    """The fields that the cache key covers."""
    _defaults: ClassVar[dict[str, Any]] = {}

    def __init_subclass__(
        cls, not_compared: tuple[str, ...] = (), not_in_key: tuple[str, ...] = ()
    ) -> None:
        """Exclude `not_compared` from equality and the key, and `not_in_key` from the key only."""
        fields = tuple(get_annotations(cls, format=Format.FORWARDREF))
        if unknown := {*not_compared, *not_in_key} - set(fields):
            raise TypeError(f"{cls.__name__} has no field {unknown.pop()}")
        compared = tuple(name for name in fields if name not in not_compared)
        cls.__match_args__ += fields  # type: ignore[misc]
        cls.compared_fields += compared
        cls.key_fields += tuple(name for name in compared if name not in not_in_key)
        cls._defaults = cls._defaults | {
            name: vars(cls)[name] for name in fields if name in vars(cls)
        }

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        names, fields = self.__match_args__, self.__dict__
        fields.update(zip(names, args, strict=False))
        if len(args) != len(names) or kwargs:
            fields.update(self._defaults | kwargs | fields)
            is_repeated = not kwargs.keys().isdisjoint(names[: len(args)])
            if len(args) > len(names) or is_repeated or fields.keys() != set(names):
                raise TypeError(f"{type(self).__name__} takes the fields {', '.join(names)}")
        identity = (type(self), *[fields[name] for name in self.compared_fields])
        fields["_identity"], fields["_hash"] = identity, hash(identity)

    def __setattr__(self, name: str, value: object = None) -> None:
        raise AttributeError(f"cannot change {type(self).__name__}.{name}; use `replace`")

    __delattr__ = __setattr__

    def __hash__(self) -> int:
        return self.__dict__["_hash"]  # type: ignore[no-any-return]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Value) or hash(self) != hash(other):
            return False
        return bool(self.__dict__["_identity"] == other.__dict__["_identity"])

    def __repr__(self) -> str:
        return f"{type(self).__name__}{self.__dict__['_identity'][1:]}"

    def replace(self, **changes: Any) -> Self:
        """Return a copy with the field values in `changes`."""
        return type(self)(**{name: getattr(self, name) for name in self.__match_args__} | changes)
