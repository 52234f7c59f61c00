"""The object classes, and the mapping to them from class names of data sets and detectors."""

from enum import IntEnum


class ObjectClass(IntEnum):
    """The first three values index the class scores of the detector and the verifier."""

    PERSON = 0
    VEHICLE = 1
    ANIMAL = 2
    CLUTTER = 3  # none of the above


PERSON, VEHICLE, ANIMAL, CLUTTER = ObjectClass
CLASS_NAMES = ("person", "vehicle", "animal", "clutter")  # indexed by ObjectClass
OBJECT_CLASSES = CLASS_NAMES[:CLUTTER]  # the names of the classes that can alert

# Codes for data set annotations only: an object of any other class, and an unscored region.
OTHER, IGNORE = int(CLUTTER), len(ObjectClass)

_SYNONYMS: dict[int, str] = {
    PERSON: "person people pedestrian cyclist rider",
    VEHICLE: "vehicle car van bus truck lorry motorbike motorcycle",
    ANIMAL: "animal bird cat dog horse sheep cow elephant bear zebra giraffe deer fox raccoon",
    IGNORE: "ignore",
}
_CLASS_BY_NAME = {name: code for code, names in _SYNONYMS.items() for name in names.split()}


def get_object_class(name: str) -> int:
    """Return the ObjectClass or IGNORE for the class `name`, and OTHER if `name` is unknown."""
    return _CLASS_BY_NAME.get(name.strip().casefold(), OTHER)
