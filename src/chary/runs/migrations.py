"""How the parts that earlier formats stored are written today."""

from typing import Any

from chary.dynamics.ensemble import Networks

_CLASSES = {"Wiring": "PlantStructure", "Step": "TimeStep"}
_FIELDS = {"wiring": "structure"}
# What format 1 did before there were settings for it, by a setting that marks the kind of learner.
_ADDED_SETTINGS: dict[str, dict[str, Any]] = {
    "entropy_in_target": {"actor_every": 1, "decay_steps": None},
    "rollout_every": {"anchor": None, "error_noise": None, "expected_endings": False},
    "target_rate": {"value_scale": 1.0},
    "planning_steps": {"terminal_reward": None},
}
_ADDED_TO_MODEL = {"optimizer": "adam", "schedule": "cosine", "targets": "change"}


def migrated(name: str, fields: dict[Any, Any]) -> tuple[str, dict[str, Any]]:
    """Today's class name and fields for a stored part. Today's own parts pass unchanged."""
    fields = {_FIELDS.get(key, key): item for key, item in fields.items()}
    if name == "WorldModel" and "mlp" in fields:
        fields["predictor"] = Networks(fields.pop("mlp"), fields.pop("gaussian"))
        fields["outputs"] = tuple(range(len(fields["observation_scaler"].shift)))
    return _CLASSES.get(name, name), fields


def migrated_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    """A manifest with every setting that today's learners have, so that its run can resume."""
    if manifest["format_version"] > 1:
        return manifest
    settings = manifest["settings"]
    for marker, added in _ADDED_SETTINGS.items():
        if marker in settings:
            settings = added | settings
    if "model" in settings:
        settings = settings | {"model": _ADDED_TO_MODEL | settings["model"]}
        if manifest["algorithm"] == "morel":
            settings = {"lookahead": 0} | settings
    return manifest | {"settings": settings}
