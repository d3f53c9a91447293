#!/usr/bin/env bash
# Plants faults in llama.cpp, gates each one, and prints what `paribench explain` makes of it.
#
#   benches/explain.sh FOLDER SEED [CASE...]
#
# It needs paribench on the path, and llama.cpp from engines/engines. A case whose run is in FOLDER
# is not gated again, nor explained again if it has its explain.json.
set -euo pipefail
engines=$(cd "$(dirname "$0")/../engines" && pwd)/engines
folder=$1 seed=$2 port=${PORT:-8120}
shift 2
cases=("$@")
((${#cases[@]})) || cases=(rope-base rope-scale q4-keys q4-weights five-flags healthy)
mkdir -p "$folder"

llama="$engines serve llama.cpp $port"
for name in "${cases[@]}"; do
  samples=8
  case $name in
  rope-base) wanted=positions candidate="$llama --rope-freq-base 50000" ;;
  rope-scale) wanted=positions candidate="$llama --rope-freq-scale 0.9" ;;
  q4-keys) wanted=precision samples=16 candidate="$llama -ctk q4_0" ;;
  q4-weights) wanted=weights candidate="WEIGHTS=Q4_0 $llama" ;;
  five-flags) wanted=positions candidate="$llama -ub 64 -b 256 --rope-freq-base 50000 -ctv f16 --no-mmap" ;;
  healthy) wanted=none candidate="WEIGHTS=f16 $llama -ub 64" ;;
  esac
  run=$folder/$name-$seed
  cat >"$run.toml" <<TOML
task = "ladder"
lengths = [128]
max-tokens = 12
samples = $samples
seed = $seed
concurrency = 4
max-kl = "auto"
max-score-drop = "significant"
one-pass = true
warmup = 0

[[backend]]
name = "good"
url = "http://127.0.0.1:$port"
launch.command = '$llama'

[[backend]]
name = "$name"
url = "http://127.0.0.1:$port"
launch.command = '$candidate'
TOML
  [ -e "$run/summary.json" ] || paribench run "$run.toml" --report-only --out "$run" >"$run.log" 2>&1
  [ -e "$run/explain.json" ] || paribench explain "$run" >>"$run.log" 2>&1
  found=$(grep -E '^  "(cause|onset_tokens|uncached_tokens|gate_uncached_tokens)"' "$run/explain.json" | tr -d '\n",')
  echo "$name, seed $seed, wanted $wanted:$found"
done
