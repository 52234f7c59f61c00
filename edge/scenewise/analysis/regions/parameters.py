"""Thresholds of the region state analysis. A distance is the RMS difference of two features."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class RegionParameters:
    sample_seconds: float = 2.0  # between thumbnail comparisons
    refresh_seconds: float = 60.0  # between feature extractions, while the thumbnail is unchanged
    min_thumbnail_change: float = 0.06  # of its mean luma, in any cell
    confirm_seconds: float = 6.0  # for which a state must be recognised before it is reported
    unknown_seconds: float = 60.0  # without evidence for any state, before it is unknown
    max_gap_seconds: float = 30.0  # between frames; a longer gap interrupts the video
    max_occlusion: float = 0.05  # fraction of the region that a tracked object may cover

    max_drift: float = 0.08  # distance per `refresh_seconds` that is not motion
    max_drift_ratio: float = 0.4  # the same, relative to the distance between two states
    max_match_ratio: float = 0.75  # of the distance to any other state
    max_colour_match_ratio: float = 0.5  # the same with colour, which shadows also change
    min_edge_separation: float = 0.12  # between two states; below it, colour is also compared
    min_colour_separation: float = 0.16  # that they must then have
    min_probability: float = 0.8  # of the IMORL ensemble
    min_light_step: float = 0.15  # median change of log luma around the region, when lights switch
    min_novelty: float = 0.03  # distance from its state's examples, for a new example
    min_separation: float = 0.05  # closer features cannot be of different states
    max_examples: int = 48  # per state
    max_hypotheses: int = 4
