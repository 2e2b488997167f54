#!/usr/bin/env bash
# Everything that needs an NVIDIA GPU: parity, the speed table, and whether the fused kernels train as well as XLA's.
# Run: scripts/check_gpu.sh NYU_LABELED OUT [--config.KEY=VALUE ...], with the cuda and parity extras installed.
set -euo pipefail
data="$1" out="$2"
mkdir -p "$out"

python -c 'from depth_ops import gpu; assert gpu.can_fuse(), "This needs a GPU since Ampere and the cuda extra."'
depth-jax parity --all | tee "$out/parity.txt"
python -m benchmarks --also fused --json "$out/speed.json"
for seed in 0 1 2; do
    for kernels in auto fused; do
        depth-jax train --config labeled:cgn --data "$data" --workdir "$out/$kernels-$seed" \
            --config.seed="$seed" --config.train.kernels="$kernels" "${@:3}" | sed -n "s/^model /$kernels, seed $seed:/p"
    done
done | tee "$out/scores.txt"
