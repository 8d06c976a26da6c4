"""From images to features: the decode-once pipeline and the cache that it fills."""

from replens.extraction.cache import FeatureCache
from replens.extraction.features import extract_features
from replens.extraction.inputs import Decoded, Inputs, Need
from replens.extraction.pipeline import Outcome, fill
from replens.extraction.ranks import Ranks
from replens.extraction.stream import Stream, embed
from replens.extraction.surveying import Survey, survey

__all__ = [
    "Decoded",
    "FeatureCache",
    "Inputs",
    "Need",
    "Outcome",
    "Ranks",
    "Stream",
    "Survey",
    "embed",
    "extract_features",
    "fill",
    "survey",
]
