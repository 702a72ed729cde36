# The demo's stand-in for training: a step a second, a checkpoint when signalled, and a resume from it.
steps=$1
checkpoint="job-$FAIRHOUR_JOB_ID"
step=$(cat "$checkpoint" 2>/dev/null || echo 0)
trap 'echo "$step" > "$checkpoint"; echo "signalled: saved a checkpoint at step $step"; exit' TERM

echo "attempt $FAIRHOUR_ATTEMPT on GPUs $CUDA_VISIBLE_DEVICES, from step $step"
while [ "$step" -lt "$steps" ] && [ -e open ]; do
  sleep 1 &
  wait
  step=$((step + 1))
  echo "step $step of $steps"
done
rm -f "$checkpoint"
