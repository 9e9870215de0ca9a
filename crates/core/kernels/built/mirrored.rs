// Written by `cargo xtask ptx`. The kernels' sources explain these.

pub mod divisor {
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct Divisor {
        pub value: u32,
        pub multiplier: u32,
        pub shift: u32,
    }
}
