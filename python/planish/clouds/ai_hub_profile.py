"""AI Hub's profile, in the keys and units of Planish's."""

import statistics
from collections import Counter
from collections.abc import Mapping
from typing import Any

from .cloud import Result

_CONDITIONS = ("clock_mhz", "clock_limit_mhz", "governor", "power_mode", "temperature_c", "throttled")


def _ms(microseconds: float | None) -> float | None:
    return None if microseconds is None else microseconds / 1000


def compute_units(profile: Mapping[str, Any]) -> dict[str, int]:
    """How many layers each unit ran, the busiest first."""
    counts = Counter(layer["compute_unit"] for layer in profile.get("execution_detail") or ())
    return {unit: count for unit, count in counts.most_common() if unit != "UNSPECIFIED"}


def _of_runs(times: list[float]) -> Result:
    """With the core's definitions, so that the figures compare."""
    times = sorted(times)
    median = statistics.median(times)

    def percentile(percent: int) -> float:
        return times[(len(times) * percent + 99) // 100 - 1]

    return {
        "latency_ms": {
            "mean": statistics.fmean(times),
            "median": median,
            "p90": percentile(90),
            "p99": percentile(99),
            "min": times[0],
        },
        "runs": len(times),
        "spread": (percentile(75) - percentile(25)) / median,
        "statistic": f"mean and percentiles of {len(times)} runs; AI Hub's own headline is the fastest run",
        "warnings": [],
    }


def _of_estimate(time: float) -> Result:
    return {
        "latency_ms": {"mean": time, "median": None, "p90": None, "p99": None, "min": time},
        "runs": None,
        "spread": None,
        "statistic": "the fastest run, which is all that AI Hub reports for this job",
        "warnings": ["AI Hub gave only its fastest run, which stands in for the mean"],
    }


def _layer(detail: Mapping[str, Any]) -> Result:
    unit = None if detail["compute_unit"] == "UNSPECIFIED" else detail["compute_unit"]
    return {
        "name": detail["name"],
        "op": detail["type"],
        "integer": None,
        "on_cpu": unit and unit == "CPU",
        "mean_ms": _ms(detail.get("execution_time")),
        "source": None,
        "unit": unit,
    }


def read_profile(profile: Mapping[str, Any], burn_ins: int, with_layers: bool) -> Result | None:
    """None if it holds no timings. The service's messages have 0 for a figure that is missing."""
    summary = profile.get("execution_summary") or {}
    times = [time / 1000 for time in summary.get("all_inference_times") or () if time > 0]
    if times:
        # The service has no warm-up to ask for, and it cuts a slow model's runs short.
        figures = _of_runs(times[min(burn_ins, len(times) - 1) :])
        if len(times) <= burn_ins:
            figures["warnings"].append(f"AI Hub stopped after {len(times)} runs, so only the last counts")
    elif summary.get("estimated_inference_time"):
        figures = _of_estimate(summary["estimated_inference_time"] / 1000)
    else:
        return None
    units = compute_units(profile)
    if "CPU" in units and len(units) > 1:
        figures["warnings"].append(f"{units['CPU']} of {sum(units.values())} layers ran on the CPU")
    peak = summary.get("inference_memory_peak_range") or [summary.get("estimated_inference_peak_memory")]
    return figures | {
        "throughput_qps": 1000 / figures["latency_ms"]["mean"],
        "conditions": dict.fromkeys(_CONDITIONS),
        "load_ms": _ms(summary.get("first_load_time") or None),
        "first_run_ms": times[0] if times else None,
        "peak_memory_bytes": peak[-1] or None,
        "layers": [_layer(detail) for detail in profile.get("execution_detail") or () if with_layers],
        "delegation": None,
        "compute_units": units,
    }
