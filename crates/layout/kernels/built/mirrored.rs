// Written by `cargo xtask ptx`. The kernels' sources explain these.

pub mod rearrange {
    pub const THREADS: usize = 256;
    pub const PASSES: usize = 8;
    pub const AXES: usize = 6;
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct Pass {
        pub offset: u64,
        pub cell: super::Int2,
        pub shared_offset: u32,
    }
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct Side {
        pub base: u64,
        pub strides: [u64; AXES],
        pub square_step: u64,
        pub passes: [super::rearrange::Pass; PASSES],
        pub dtype: super::DType,
        pub lanes_axis: u32,
    }
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct RearrangeParams {
        pub source: super::rearrange::Side,
        pub target: super::rearrange::Side,
        pub sizes: [u32; 2],
        pub tile_shifts: [u32; 2],
        pub blocks: [u32; AXES],
        pub pitch: u32,
    }
}

pub mod transpose {
    pub const AXES: usize = 6;
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(u32)]
    pub enum Method {
        #[default]
        Squares,
        FromSpans,
        ToSpans,
    }
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct TransposeParams {
        pub source: u64,
        pub target: u64,
        pub source_strides: [u64; AXES],
        pub target_strides: [u64; AXES],
        pub blocks: [super::Divisor; AXES],
        pub sizes: [u32; 2],
        pub tile: [u32; 2],
        pub lanes_shift: u32,
        pub warps_shift: u32,
        pub method: super::transpose::Method,
        pub element_bytes: u32,
    }
}
