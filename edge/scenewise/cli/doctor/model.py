"""The checks of the model and its speed."""

from scenewise.cli.doctor.context import CheckContext, CheckResult
from scenewise.core.errors import InputError
from scenewise.service.system_metrics import read_temperature

MAX_LOAD = 0.8  # of one core
MAX_VERIFIER_SECONDS = 1.0
THROTTLE_CELSIUS = 80.0  # a Pi throttles from this temperature
BUSY_CPU_PERCENT = 50
TARGET_ANALYSIS_RATE, MIN_RATE_FRACTION = 5, 0.7
LOAD_FIX = "Use the camera's small sub-stream, at 10 frames a second; or lower looks_per_second."


def check_model(context: CheckContext) -> CheckResult:
    """Load and time the model, and set `context.analysis_load`."""
    try:
        from scenewise.cli.doctor.speed_test import measure_analysis_load, measure_verifier_seconds
    except InputError as error:  # ONNX Runtime cannot load
        return CheckResult("FAIL", error.message, error.fix or "")

    settings = context.settings
    gpu_fix = "Install ONNX Runtime's build for your GPU and its CUDA, or remove provider."
    try:
        context.analysis_load = measure_analysis_load(settings, *context.frame_size)
        call_seconds = 0.0 if settings.preset == "paper" else measure_verifier_seconds(settings)
    except (InputError, OSError) as error:
        fix = "Check the detector, starter and state settings."
        is_provider_error = isinstance(error, InputError) and error.code == "provider"
        return CheckResult("FAIL", str(error), gpu_fix if is_provider_error else fix)
    if settings.provider != "CPUExecutionProvider" and not settings.detector:
        text = f"the built-in network runs on the CPU, not on {settings.provider}"
        return CheckResult("FAIL", text, "Set detector to a model of your own, or remove provider.")
    text = f"{settings.detector or 'the built-in model'} on {settings.provider}"
    text += f"; a verifier call takes {1000 * call_seconds:.0f} ms" * bool(call_seconds)
    if call_seconds > MAX_VERIFIER_SECONDS:
        return CheckResult(
            "warn", text, "Alerts for unclear objects come late. Use a faster board."
        )
    return CheckResult("ok", text)


def check_speed(context: CheckContext) -> CheckResult:
    """Check the CPU load in `context`, and the temperature."""
    if context.analysis_load is None:
        return CheckResult("warn", "not measured, because the model did not load")
    load = context.analysis_load + context.decoding_load
    text = f"a busy scene takes about {load:.1%} of a core"
    if health := context.health:
        text += f" to analyse; the service now takes {health['cpu_percent']:.0f}% in all"
        is_busy = health["cpu_percent"] > BUSY_CPU_PERCENT  # an idle camera analyses only keyframes
        min_rate = MIN_RATE_FRACTION * min(health["frame_rate"], TARGET_ANALYSIS_RATE)
        if health["analysis_rate"] < min_rate and is_busy:
            return CheckResult("FAIL", f"{text}, and falls behind", LOAD_FIX)
    if load > MAX_LOAD:
        return CheckResult("FAIL", text, LOAD_FIX)
    if (celsius := read_temperature() or 0) >= THROTTLE_CELSIUS:
        return CheckResult("warn", f"{text}, at {celsius:.0f} °C", "Give it a heat sink, or shade.")
    return CheckResult("ok", text)


CHECKS = {"model": check_model, "speed": check_speed}
