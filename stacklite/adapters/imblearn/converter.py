"""Converters for imbalanced-learn. Its estimators resample only to fit, and predict like scikit-learn's."""

from stacklite.adapters.flow import entries
from stacklite.adapters.sklearn.composites import PIPELINE_OPTIONS, in_turn, transforming_in_turn
from stacklite.adapters.sklearn.ensembles import BAGGING_OPTIONS, BOOSTING_OPTIONS, ada_boost, bagging
from stacklite.adapters.sklearn.forests import FOREST_OPTIONS, forest

_SAMPLING = "replacement sampler sampling_strategy "

PREDICTORS = {
    **entries("imblearn", "Pipeline", in_turn, PIPELINE_OPTIONS),
    **entries("imblearn", "BalancedRandomForestClassifier", forest, _SAMPLING + FOREST_OPTIONS),
    **entries(
        "imblearn", "BalancedBaggingClassifier EasyEnsembleClassifier", bagging, _SAMPLING + BAGGING_OPTIONS
    ),
    **entries("imblearn", "RUSBoostClassifier", ada_boost, _SAMPLING + BOOSTING_OPTIONS),
}
TRANSFORMERS = entries("imblearn", "Pipeline", transforming_in_turn, PIPELINE_OPTIONS)
