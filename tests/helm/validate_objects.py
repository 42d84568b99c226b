# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "cloudcoil-models-keda==2.16.1.0",
#     "cloudcoil-models-prometheus-operator==0.80.1.0",
#     "kubernetes-validate==1.37.0",
#     "pydantic>=2.12",
# ]
# ///
"""Holds a JSON list of objects to Kubernetes' schemas, and to models generated from the operators' CRDs.

uv runs it in an environment of its own, because cloudcoil would load a plugin into every pytest run.
"""

import json
import sys

import kubernetes_validate
from cloudcoil.models.keda import v1alpha1 as keda
from cloudcoil.models.prometheus_operator import v1 as monitoring

CUSTOM_KINDS = {"keda.sh/v1alpha1": keda, "monitoring.coreos.com/v1": monitoring}
OLDEST_AND_NEWEST = ("1.27", "1.37")

for each in json.load(sys.stdin):
    if models := CUSTOM_KINDS.get(each["apiVersion"]):
        getattr(models, each["kind"]).model_validate(each, extra="forbid")
    else:
        for version in OLDEST_AND_NEWEST:
            kubernetes_validate.validate(each, version, strict=True)
