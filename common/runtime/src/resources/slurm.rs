//! The resources of a Slurm task, from the output environment variables of sbatch(1) and srun(1).

/// `None` means that Slurm sets no limit.
#[derive(Debug, PartialEq)]
pub struct SlurmTask {
    pub cpu_count: Option<u64>,
    /// In bytes.
    pub memory: Option<u64>,
}

impl SlurmTask {
    pub fn from_environment() -> Self {
        Self::from_variables(|name| std::env::var(name).ok())
    }

    fn from_variables(get_variable: impl Fn(&str) -> Option<String>) -> Self {
        // Slurm uses 0 for "unlimited".
        let get_number = |name| get_variable(name)?.parse::<u64>().ok().filter(|value| *value > 0);
        // The ids of this step's tasks on this node. A batch script is one task, whatever `--ntasks` is.
        let task_count = get_variable("SLURM_GTIDS").map_or(1, |ids| ids.split(',').count() as u64);
        let (task_cpu_count, node_cpu_count) = (get_number("SLURM_CPUS_PER_TASK"), get_number("SLURM_CPUS_ON_NODE"));
        let mebibytes = get_number("SLURM_MEM_PER_NODE").map(|mebibytes| mebibytes / task_count).or_else(|| {
            let cpu_count = node_cpu_count.map(|count| count.div_ceil(task_count)).or(task_cpu_count).unwrap_or(1);
            Some(get_number("SLURM_MEM_PER_CPU")?.saturating_mul(cpu_count))
        });
        Self {
            cpu_count: task_cpu_count.or(node_cpu_count.map(|count| (count / task_count).max(1))),
            memory: mebibytes.map(|mebibytes| mebibytes.saturating_mul(1 << 20)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn node_resources_are_divided_among_the_tasks_on_the_node() {
        let cases = [
            ("", None, None),
            // sbatch -c 2 --mem 4G --exclusive
            ("CPUS_PER_TASK=2 CPUS_ON_NODE=128 MEM_PER_NODE=4096 TASKS_PER_NODE=64 GTIDS=0", Some(2), Some(4096)),
            // sbatch -c 1 --mem 4G, on cores with two threads
            ("CPUS_PER_TASK=1 CPUS_ON_NODE=2 MEM_PER_NODE=4096 GTIDS=0", Some(1), Some(4096)),
            // srun --ntasks-per-node 4 -c 2 --mem 4G
            ("CPUS_PER_TASK=2 CPUS_ON_NODE=8 MEM_PER_NODE=4096 GTIDS=4,5,6,7", Some(2), Some(1024)),
            // srun -n 2 --mem-per-cpu 500M --exclusive
            ("CPUS_ON_NODE=8 MEM_PER_CPU=500 GTIDS=0,1", Some(4), Some(2000)),
            // sbatch -n 4 --mem-per-cpu 500M
            ("CPUS_ON_NODE=4 MEM_PER_CPU=500 TASKS_PER_NODE=4 GTIDS=0", Some(4), Some(2000)),
            // sbatch --mem 0
            ("CPUS_ON_NODE=4 MEM_PER_NODE=0", Some(4), None),
        ];
        for (variables, cpu_count, mebibytes) in cases {
            let task = SlurmTask::from_variables(|name| {
                let prefix = format!("{}=", name.strip_prefix("SLURM_")?);
                variables.split(' ').find_map(|variable| variable.strip_prefix(&prefix)).map(str::to_owned)
            });
            assert_eq!(task, SlurmTask { cpu_count, memory: mebibytes.map(|size: u64| size << 20) }, "{variables}");
        }
    }
}
