//! Slabs against single runs, on real processes. Each scenario runs over MPI on the CPU, and over NCCL on one GPU.

mod bits;
mod case;
mod errors;
mod job;
mod saved;

macro_rules! over_both {
    ($($module:ident::$scenario:ident,)*) => {
        #[cfg(feature = "mpi")]
        mod over_mpi {
            $(#[test]
            fn $scenario() {
                crate::$module::$scenario(crate::job::Transport::Mpi);
            })*
        }

        mod over_nccl {
            $(#[test]
            #[ignore = "needs a GPU and NCCL"]
            fn $scenario() {
                crate::$module::$scenario(crate::job::Transport::Nccl);
            })*
        }
    };
}

over_both! {
    bits::one_process_has_the_bits_of_a_single_run,
    bits::two_processes_have_them,
    bits::three_processes_have_them,
    bits::four_processes_have_them,
    errors::all_hear_of_each_mistake_and_can_go_on,
    errors::all_hear_of_a_missing_library,
    saved::a_run_resumes_on_other_numbers_of_processes,
    saved::a_killed_process_ends_the_others_and_leaves_the_last_state,
    saved::the_frozen_state_resumes_unless_it_is_damaged_or_foreign,
}
