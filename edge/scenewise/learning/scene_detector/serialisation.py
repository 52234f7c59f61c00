"""The scene detector as arrays and JSON, and back."""

from typing import Any

import numpy as np

from scenewise.core.errors import InputError
from scenewise.core.frame import Array
from scenewise.core.object_classes import CLASS_NAMES, ObjectClass
from scenewise.learning.scene_detector.cascade import Cascade, WindowEnsemble
from scenewise.learning.scene_detector.class_model import ClassModel, RunningRate
from scenewise.learning.scene_detector.samples import SampleStore
from scenewise.learning.scene_detector.size_model import SizeModel
from scenewise.learning.scene_detector.trainer import SceneTrainer
from scenewise.learning.scene_detector.verifier_reference import VerifierReference

SCENE_DETECTOR_FORMAT = 1

Arrays = dict[str, Array]


def _serialise_class_model(model: ClassModel, prefix: str) -> tuple[dict[str, Any], Arrays]:
    """Return `model` as JSON values, and as arrays whose names begin with `prefix`."""
    metadata = {
        "reference": list(model.reference.history),
        "named_by_owner": model.reference.is_named_by_owner,
        "verifier": model.reference.verifier_checksum,
        "precision": [model.precision.value, model.precision.count],
        "recall": [model.recall.value, model.recall.count],
        "need": model.need_log_odds,
        "seeds": model.seed_count,
        "new_positives": model.new_positive_count,
        "fits": model.fit_count,
        "rollbacks": model.rollback_count,
        "found": model.found_count,
        "found_exclusively": model.exclusive_count,
    }
    arrays = {"boxes": np.array(model.boxes), "occupancy": model.occupancy.copy()}
    arrays["exemplars"] = model.reference.exemplars
    for name, store in _get_stores(model).items():
        arrays[f"{name}_windows"], arrays[f"{name}_labels"] = store.to_arrays()
    for name, cascade in {"live": model.live, "previous": model.previous}.items():
        if cascade:
            arrays[f"{name}_size"] = np.array(cascade.size_model)
            arrays[f"{name}_threshold"] = np.array([cascade.coarse_threshold])
            for stage, ensemble in {"coarse": cascade.coarse, "fine": cascade.fine}.items():
                arrays |= dict(zip(_get_ensemble_keys(f"{name}_{stage}"), ensemble, strict=True))
    return metadata, {prefix + name: array for name, array in arrays.items()}


def _restore_class_model(metadata: dict[str, Any], arrays: Arrays, prefix: str) -> ClassModel:
    """The inverse of `_serialise_class_model`."""
    model = ClassModel(
        reference=VerifierReference(
            metadata["reference"],
            arrays[f"{prefix}exemplars"],
            metadata["named_by_owner"],
            metadata["verifier"],
        ),
        live=_restore_cascade(arrays, f"{prefix}live"),
        previous=_restore_cascade(arrays, f"{prefix}previous"),
        precision=RunningRate(*metadata["precision"]),
        recall=RunningRate(*metadata["recall"]),
        occupancy=arrays[f"{prefix}occupancy"].copy(),
        need_log_odds=metadata["need"],
        seed_count=metadata["seeds"],
        new_positive_count=metadata["new_positives"],
        fit_count=metadata["fits"],
        rollback_count=metadata["rollbacks"],
        found_count=metadata["found"],
        exclusive_count=metadata["found_exclusively"],
    )
    model.boxes.extend(map(tuple, arrays[f"{prefix}boxes"].tolist()))
    for name, store in _get_stores(model).items():
        labels = arrays[f"{prefix}{name}_labels"].tolist()
        for window, label in zip(arrays[f"{prefix}{name}_windows"], labels, strict=True):
            store.windows[label].append(window.tobytes())
    return model


def _get_stores(model: ClassModel) -> dict[str, SampleStore]:
    return {"training": model.training, "validation": model.validation}


def _get_ensemble_keys(name: str) -> list[str]:
    return [f"{name}_axes", f"{name}_offsets", f"{name}_votes"]


def _restore_cascade(arrays: Arrays, name: str) -> Cascade | None:
    if f"{name}_size" not in arrays:
        return None
    coarse, fine = (
        WindowEnsemble(*(arrays[key] for key in _get_ensemble_keys(f"{name}_{stage}")))
        for stage in ("coarse", "fine")
    )
    size_model = SizeModel(*arrays[f"{name}_size"].tolist())
    return Cascade(size_model, coarse, arrays[f"{name}_threshold"].item(), fine)


def serialise_scene_trainers(trainers: dict[str, SceneTrainer]) -> tuple[dict[str, Any], Arrays]:
    """Return the models of `trainers`, which are keyed by lighting, as JSON values and arrays."""
    lightings: dict[str, Any] = {}
    arrays: Arrays = {}
    for lighting, trainer in trainers.items():
        classes = {}
        for object_class, model in trainer.models.items():
            if model.seed_count:
                name = CLASS_NAMES[object_class]
                classes[name], more = _serialise_class_model(model, f"scene_{lighting}_{name}_")
                arrays |= more
        lightings[lighting] = {"classes": classes, "dismissed": trainer.unnamed.is_dismissed}
    return {"format": SCENE_DETECTOR_FORMAT, "lightings": lightings}, arrays


def restore_scene_trainers(
    trainers: dict[str, SceneTrainer], metadata: dict[str, Any], arrays: Arrays
) -> None:
    """Give `trainers` the models that were serialised as `metadata` and `arrays`."""
    if (version := metadata["format"]) > SCENE_DETECTOR_FORMAT:
        raise InputError(f"the scene detector has the newer format {version}; upgrade Scenewise")
    for lighting, stored in metadata["lightings"].items():
        restored = {
            ObjectClass(CLASS_NAMES.index(name)): _restore_class_model(
                values, arrays, f"scene_{lighting}_{name}_"
            )
            for name, values in stored["classes"].items()
        }
        trainers[lighting].set_models(trainers[lighting].models | restored)
        trainers[lighting].unnamed.is_dismissed = stored["dismissed"]
