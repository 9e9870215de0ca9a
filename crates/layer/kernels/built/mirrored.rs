// Written by `cargo xtask ptx`. The kernels' sources explain these.

pub mod activation {
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(u32)]
    pub enum Activation {
        #[default]
        Identity,
        Relu,
        Relu6,
        LeakyRelu,
        Silu,
        Gelu,
        GeluTanh,
        Sigmoid,
        Tanh,
        Elu,
        HardSwish,
    }
}

pub mod epilogue {
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct Epilogue {
        pub bias: u64,
        pub residual: u64,
        pub activation: super::activation::Activation,
        pub factor: f32,
        pub residual_after: u32,
        pub is_gated: u32,
    }
}
