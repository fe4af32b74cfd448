//! Binding for `--torch`. A rank has threads and data loaders, which one core would starve.

use placement::{BindTo, Domains, Object, Pinning, Policy};

/// Gives each rank its share of the host, unless the user has said which cpus it gets.
pub fn share_cores(policy: &mut Policy) {
    let without_gpus = Policy {
        gpus_per_rank: 0,
        ..policy.clone()
    };
    if !without_gpus.implies_no_binding()
        || !policy.pinning.as_ref().is_none_or(Pinning::is_default)
    {
        return;
    }
    if policy.gpus_per_rank == 0 {
        policy.pinning = Some(Pinning::Domains(Domains::default()));
    } else {
        policy.bind_to = Some(BindTo {
            overload_allowed: true,
            if_supported: true,
            ..BindTo::to(Object::Numa)
        });
    }
}
