#!/usr/bin/env bash
# What needs an NVIDIA GPU, a step at a time and the most valuable first. Each is sized for 8 minutes from cold.
# Run: scripts/check_gpu.sh STEP OUT, with the cuda and parity extras installed. With no step, it lists them.
# On a CPU the same steps run on its own cases and kernels, as a rehearsal.
set -euo pipefail
steps="kernels kernel-speed peer-train infer grid fusion resnet transformer kitti parity-ops parity-networks seeds"
[ $# -eq 2 ] || { echo "Steps: $steps"; exit 2; }
step="$1" out="$2"
mkdir -p "$out"

fused=() kernels=auto
if python -c 'from depth_ops import gpu; raise SystemExit(not gpu.can_fuse())'; then
    fused=(--also fused) kernels=fused
else
    echo "The Triton kernels cannot run here, so they are left out."
fi

race() { python -m benchmarks --json "$out/$step.json" --cases "$@"; }
parity() { python -m depth_jax parity --all --cases "$1"; }

{
    case "$step" in
        kernels) parity "$kernels-*" ;;
        kernel-speed) race 'proposed2-train*' --forms eager "${fused[@]}" ;;
        peer-train) race 'proposed2-train*' --forms "${FORM:-compile}" ;;
        infer) race 'proposed2-infer-b1,proposed2-infer-b128' --forms "${FORM:-compile}" "${fused[@]}" ;;
        grid) race 'bgunet*' --forms eager "${FORM:-compile}" ;;
        fusion) race 'bgesunet*' --forms "${FORM:-compile}" ;;
        resnet) race 'proposed3*' --forms "${FORM:-compile}" ;;
        transformer) race 'indoor-base*' --forms "${FORM:-compile}" ;;
        kitti) race 'proposed2-kitti*' --forms "${FORM:-compile}" ;;
        parity-ops) for pattern in '[demps]*' 'c[so]*' 'loss*'; do parity "$pattern"; done ;;
        parity-networks) parity 'cgn_nyu:proposed2'; parity 'labeled:indoor_base' ;;
        seeds)
            for seed in 0 1 2; do
                python -m depth_jax train --config demo --workdir "$out/$kernels-$seed" --config.seed="$seed" \
                    --config.train.kernels="$kernels" | sed -n "s/^model /$kernels, seed $seed:/p"
            done ;;
        *) echo "Steps: $steps"; exit 2 ;;
    esac
} 2>&1 | tee "$out/$step.txt"
