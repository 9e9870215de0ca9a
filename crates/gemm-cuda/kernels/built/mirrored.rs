// Written by `cargo xtask ptx`. The kernels' sources explain these.

pub mod add_slices {
    pub const LOADS_IN_FLIGHT: usize = 8;
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct AddSlicesParams {
        pub shape: super::product::Shape,
        pub sums: super::product::Matrix,
        pub to: super::product::Destination,
        pub quads: u64,
        pub sharers_log2: u32,
    }
}

pub mod dot_product {
    pub const TERMS_IN_FLIGHT: usize = 8;
    pub const VECTORS_IN_FLIGHT: usize = 4;
}

pub mod factors {
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct Factors {
        pub shape: super::product::Shape,
        pub order: super::product::Order,
        pub x: super::product::Matrix,
        pub w: super::product::Matrix,
        pub split: super::split::SplitWeights,
        pub dtype: super::DType,
        pub w_is_settled: u32,
        pub fma_only: u32,
        pub prefetch_bytes: u32,
        pub window: super::window::Window,
        pub w_images: super::window::Images,
        pub to: super::product::Destination,
    }
}

pub mod fma_product {
    pub const PANEL_PADDING: usize = 4;
}

pub mod mma_product {
    pub const CORNER_BYTES: usize = 16;
}

pub mod pipeline_sm90 {
    pub const MAX_STAGES: usize = 16;
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct Barriers {
        pub filled: [u64; MAX_STAGES],
        pub emptied: [u64; MAX_STAGES],
        pub turns: [u64; 2],
        pub received: u64,
        pub started: u64,
    }
}

pub mod product {
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct Shape {
        pub m: u32,
        pub n: u32,
        pub k: u32,
        pub slices: u32,
        pub slice_k: u32,
        pub tiles_m: u32,
        pub tiles_n: u32,
        pub items: u32,
    }
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct Matrix {
        pub base: u64,
        pub batch_stride: u64,
        pub row_stride: u64,
        pub column_stride: u64,
    }
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(u32)]
    pub enum Access {
        #[default]
        Scattered,
        Spread,
        Quads,
        AdjacentRows,
        RowQuads,
    }
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct Destination {
        pub y: super::product::Matrix,
        pub residual: super::product::Matrix,
        pub y_image_skip: u64,
        pub residual_image_skip: u64,
        pub epilogue: super::Epilogue,
        pub alpha: f32,
        pub beta: f32,
        pub dtype: super::DType,
        pub access: super::product::Access,
        pub image_rows: u32,
        pub bias_batch_stride: u32,
        pub is_transposed: u16,
        pub has_ragged_rows: u16,
        pub has_pieces: u16,
        pub is_plain: u16,
        pub spread: super::spread::Spread,
    }
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct Order {
        pub tiles: super::Divisor,
        pub slices: super::Divisor,
        pub band_tiles: super::Divisor,
        pub band_height: super::Divisor,
        pub last_band_height: super::Divisor,
        pub last_band: u32,
    }
}

pub mod split {
    pub const SPLIT_DEPTH: usize = 64;
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct SplitWeights {
        pub parts: super::product::Matrix,
        pub scales: u64,
        pub scales_batch_stride: u32,
        pub scales_slice_stride: u32,
    }
}

pub mod split_chunks {
    pub const CHUNK_ROWS: usize = 32;
    pub const CHUNK_LANES: usize = 4;
    pub const CHUNK_WARPS: usize = 4;
    pub const SURVEY_BYTES: usize = 16;
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct SplitChunksParams {
        pub rows: super::split_rows::SplitWeightsParams,
        pub surveys: u64,
        pub chunk_k: u32,
        pub chunks: super::Divisor,
    }
}

pub mod split_rows {
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct SplitWeightsParams {
        pub w: super::product::Matrix,
        pub images: super::window::Images,
        pub split: super::split::SplitWeights,
        pub n: u32,
        pub k: u32,
        pub slice_k: u32,
        pub terms: u32,
        pub scales_pitch: u32,
        pub row_groups: super::Divisor,
        pub slices: super::Divisor,
    }
}

pub mod spread {
    pub const MOST_PHASES_ACROSS: usize = 16;
    pub const MOST_PHASES_DOWN: usize = 8;
    pub const MOST_PHASES_DEEP: usize = 7;
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct SpreadAxis {
        pub steps: [u64; 2],
        pub rows: super::Divisor,
        pub phases: super::Divisor,
        pub first: u32,
        pub stride: u32,
        pub size: u32,
    }
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct Spread {
        pub axes: [super::spread::SpreadAxis; 3],
        pub image_steps: [u64; 2],
        pub channel_steps: [u64; 2],
        pub run: super::Divisor,
        pub has_pieces: u32,
    }
}

pub mod strided_operand {
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct Walk {
        pub copy_step: u64,
        pub stage_step: u64,
        pub place_step: u64,
        pub along_k: u32,
        pub copy_bytes: u32,
        pub threads_a_line_log2: u32,
        pub lines_log2: u32,
        pub places: u32,
        pub lines: u32,
    }
}

pub mod strided_product {
    pub const STAGES: usize = 3;
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct StridedParams {
        pub factors: super::factors::Factors,
        pub x: super::strided_operand::Walk,
        pub w: super::strided_operand::Walk,
    }
}

pub mod thin_product {
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct ThinParams {
        pub factors: super::factors::Factors,
        pub tap_pieces: super::Divisor,
        pub chunks: u32,
        pub tile_rows: u32,
        pub tile_columns: u32,
        pub x_has_pieces: u32,
        pub x_has_words: u32,
    }
}

pub mod warp_tile {
    pub const STRIP_COLUMNS: usize = 32;
    pub const FEW_COLUMNS: usize = 12;
    pub const STAGING_BYTES: usize = 16 * STRIP_COLUMNS * 4;
}

pub mod wgmma_block {
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct Sharers {
        pub shift: u32,
        pub ranks: u32,
    }
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(u32)]
    pub enum TmaStores {
        #[default]
        None,
        Rows,
        Columns,
    }
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct WgmmaParams {
        pub x_map: super::TensorMap,
        pub w_map: super::TensorMap,
        pub y_map: super::TensorMap,
        pub tile_rows: u32,
        pub stages: u32,
        pub team: u32,
        pub x_sharers: super::wgmma_block::Sharers,
        pub w_sharers: super::wgmma_block::Sharers,
        pub splits: super::Divisor,
        pub staging_offset: u32,
        pub slots_offset: u32,
        pub terms_offset: u32,
        pub terms_end: u32,
        pub x_k_outermost: u32,
        pub w_k_outermost: u32,
        pub tma_stores: super::wgmma_block::TmaStores,
        pub prefetchers: u32,
        pub taps: u32,
        pub line_outputs: u32,
        pub x_rows: u32,
        pub streams_w: u32,
        pub keeps_w: u32,
        pub factors: super::factors::Factors,
    }
}

pub mod wgmma_output {
    pub const MOST_STAGED_COLUMNS: usize = 192;
}

pub mod wgmma_product {
    pub const MAX_LINE_COLUMNS: usize = 128;
}

pub mod window {
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct WindowAxis {
        pub input: u32,
        pub stride: u32,
        pub dilation: u32,
        pub start: u32,
        pub taps_end: u32,
        pub output: super::Divisor,
        pub filter: super::Divisor,
    }
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct Window {
        pub channel_pitch: super::Divisor,
        pub channels: u32,
        pub is_grouped: u16,
        pub has_five_axes: u16,
        pub sums_pixels: u16,
        pub x: super::window::WindowAxis,
        pub y: super::window::WindowAxis,
        pub z: super::window::WindowAxis,
        pub image_stride: u64,
        pub plane_stride: u64,
        pub line_stride: u64,
    }
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct Images {
        pub skip: u64,
        pub pixels: super::Divisor,
    }
}
