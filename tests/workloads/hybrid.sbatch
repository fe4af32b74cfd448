#!/bin/bash
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=2
#SBATCH --output=out
set -e
trap 'echo $? >status' EXIT
export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK OMP_PLACES=threads OMP_PROC_BIND=close

mpirun -np "$SLURM_NTASKS" --use-hwthread-cpus --map-by "ppr:1:node:PE=$SLURM_CPUS_PER_TASK" ./hybrid
mpirun --bind-to none ./hybrid
mpirun ./hybrid
