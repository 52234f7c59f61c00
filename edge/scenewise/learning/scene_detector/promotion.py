"""When a class is fitted again, whether the result goes live, and whether it stays live."""

from collections.abc import Iterator
from random import Random

from scenewise.learning.scene_detector.class_model import ClassModel
from scenewise.learning.scene_detector.fitting import fit_cascade, validate_cascade
from scenewise.learning.scene_detector.parameters import TrainingParameters
from scenewise.learning.scene_detector.samples import stack_windows

MIN_WINDOWS = 4  # of each label, in each store


class ModelPromoter:
    """It alone changes `model.live`."""

    def __init__(self, model: ClassModel, parameters: TrainingParameters, random: Random) -> None:
        self._model, self._parameters, self._random = model, parameters, random
        self._steps: Iterator[None] = iter(())
        self._unseen: tuple[list[bytes], list[bytes]] = [], []  # by `live` and `previous`

    def add_windows(self, windows: list[bytes], label: bool, is_held_out: bool) -> None:
        """Store `windows` with `label`. If `is_held_out`, no model is ever fitted to them."""
        model = self._model
        store = model.validation if is_held_out else model.training
        store.add_windows(windows, label, self._random)
        model.new_positive_count += len(windows) * (label and not is_held_out)
        if model.previous:
            self._unseen[label].extend(windows[: self._parameters.rollback_sample_count])
            self._review_live_model()

    def run_step(self) -> bool:
        """Do a few milliseconds of a fit, if one is due. Return whether any work was done."""
        for _ in self._steps:
            return True
        if is_due := self._is_fit_due():
            self._steps = self._fit_candidate()
        return is_due

    def _is_fit_due(self) -> bool:
        model, parameters = self._model, self._parameters
        old_count = max(model.training.positive_count - model.new_positive_count, 0)
        stored = (*model.training.windows, *model.validation.windows)
        return (
            model.seed_count >= parameters.min_seed_count
            and model.new_positive_count > parameters.min_new_positives
            and model.new_positive_count > parameters.refit_growth * old_count
            and min(map(len, stored)) >= MIN_WINDOWS
        )

    def _fit_candidate(self) -> Iterator[None]:
        model, parameters = self._model, self._parameters
        if not (size_model := model.size_model):
            return
        fitted_count = model.new_positive_count
        candidate = yield from fit_cascade(model.training.to_arrays(), size_model, self._random)
        model.new_positive_count -= fitted_count  # only now, so that a restart repeats the fit
        yield
        held_out = model.validation.to_arrays()
        loss, error_rate = validate_cascade(candidate, held_out)
        live_loss = validate_cascade(model.live, held_out).loss if model.live else loss
        noise = model.validation.positive_count**-0.5
        max_error_rate, max_loss_ratio = (
            limit + growth * noise
            for limit, growth in (parameters.max_error_rate, parameters.max_loss_ratio)
        )
        if error_rate <= max_error_rate and loss <= max_loss_ratio * live_loss:
            model.live, model.previous, self._unseen = candidate, model.live, ([], [])
            model.fit_count += 1

    def _review_live_model(self) -> None:
        """Roll back if the previous model does better on windows that came after both."""
        model, parameters = self._model, self._parameters
        if not (model.live and model.previous):
            return
        if sum(map(len, self._unseen)) < parameters.rollback_sample_count:
            return
        unseen, self._unseen = stack_windows(*self._unseen), ([], [])
        if MIN_WINDOWS <= unseen.labels.sum() <= len(unseen.labels) - MIN_WINDOWS:
            live, previous = (validate_cascade(c, unseen) for c in (model.live, model.previous))
            if live.loss > parameters.rollback_loss_ratio * previous.loss:
                model.live = model.previous
                model.rollback_count += 1
            model.previous = None
