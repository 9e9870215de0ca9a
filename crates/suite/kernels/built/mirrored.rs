// Written by `cargo xtask ptx`. The kernels' sources explain these.

pub mod channel_layer {
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct Sizes {
        pub batch: u32,
        pub in_channels: u32,
        pub in_neurons: u32,
        pub out_channels: u32,
        pub out_neurons: u32,
    }
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct ChannelParams {
        pub x: u64,
        pub w: u64,
        pub to: super::Destination,
        pub sizes: super::channel_layer::Sizes,
    }
}
