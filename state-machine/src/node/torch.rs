//! The variables that torchrun gives its workers, for `--torch`.

use super::environment::{EnvironmentBuilder, variable};
use crate::Variables;

impl EnvironmentBuilder<'_> {
    pub(super) fn torch_variables(&self) -> Variables {
        if !self.launch.spec.options.torch {
            return Variables::new();
        }
        let (layout, restarts) = (&self.launch.layout, self.launch.spec.options.restarts);
        let first_attempt = self.run.namespace(restarts.first.unwrap_or(layout.job));
        vec![
            variable("WORLD_SIZE", layout.size()),
            variable("LOCAL_WORLD_SIZE", self.share.ranks.len()),
            variable("GROUP_RANK", self.node_index()),
            variable("GROUP_WORLD_SIZE", layout.nodes.len()),
            variable("ROLE_NAME", "default"),
            variable("ROLE_WORLD_SIZE", layout.size()),
            variable("TORCHELASTIC_RUN_ID", first_attempt),
            variable("TORCHELASTIC_RESTART_COUNT", restarts.count),
            variable("TORCHELASTIC_MAX_RESTARTS", restarts.most),
            // Rank 0 serves the store itself.
            variable("TORCHELASTIC_USE_AGENT_STORE", "False"),
        ]
    }

    /// Those in which the user's own value wins.
    pub(super) fn torch_defaults(&self) -> Vec<(&'static str, String)> {
        let Some(port) = self.master_port else {
            return Vec::new();
        };
        let mut defaults = vec![
            ("MASTER_ADDR", self.first_host()),
            ("MASTER_PORT", port.to_string()),
            ("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1".into()),
        ];
        if self.share.ranks.len() > 1 {
            defaults.push(("OMP_NUM_THREADS", "1".into()));
        }
        defaults
    }
}
