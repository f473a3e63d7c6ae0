#!/usr/bin/env bash
# One run on every worker of a TPU pod:  tpu_pod.sh NAME ZONE --config=sphere64 --workdir=... ...
# Each worker needs marn-jax with its tpu extra, and the folder MARN_CACHE mounted over NFS.
set -euo pipefail
name=$1 zone=$2
shift 2
command=$(printf '%q ' env "MARN_CACHE=${MARN_CACHE:?}" marn run --distributed "$@")
gcloud compute tpus tpu-vm ssh "$name" --zone="$zone" --worker=all --command="$command"
