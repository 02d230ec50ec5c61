need ray
export HOME=$PWD SLURM_ARRAY_TASK_ID=3

example clusters-and-ci 'ktui sample' | sed "s/^ktui run .*/& $brief/; s/--trials 100/--trials 4/" | shell

parse_only ktui ray
run clusters-and-ci 'get-auth-token'
srun() { while [[ $1 == --* ]]; do shift; done; "$@"; }
export -f srun
export SLURM_CPUS_PER_TASK=32 SLURM_JOB_NUM_NODES=4 SLURMD_NODENAME=first
example clusters-and-ci 'srun' | sed 's/ &$//' | shell
