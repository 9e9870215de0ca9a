// Written by `cargo xtask ptx`. The kernels' sources explain these.

pub mod add_sums {
    pub const AXES: usize = 6;
    pub const SIDE: usize = 32;
    pub const MOST_WARPS: usize = 32;
    pub const SHORT_BAND: usize = 4;
    pub const TALL_BAND: usize = 16;
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct Lines {
        pub count: u64,
        pub sums_strides: [u64; AXES],
        pub target_strides: [u64; AXES],
        pub sizes: [super::Divisor; AXES],
        pub axes: u32,
    }
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct AddParams {
        pub sums: u64,
        pub target: u64,
        pub slice_stride: u64,
        pub rows: super::add_sums::Lines,
        pub columns: super::add_sums::Lines,
        pub tiles_across: super::Divisor,
        pub layers: super::Divisor,
        pub tile_rows: super::Divisor,
        pub slices: u32,
        pub writes_down: u32,
        pub accumulates: u32,
        pub dtype: super::DType,
    }
}

pub mod bias_gradient {
    pub const PIXEL_AXES: usize = 4;
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct BiasParams {
        pub gradient: u64,
        pub sums: u64,
        pub sizes: [u64; PIXEL_AXES],
        pub strides: [u64; PIXEL_AXES],
        pub channel_stride: u64,
        pub pixels: u64,
        pub slice_pixels: u64,
        pub axes: u32,
        pub channels: u32,
        pub row_threads: u32,
        pub run: u32,
        pub has_runs_of_channels: u32,
        pub dtype: super::DType,
    }
}

pub mod block_sum {
    pub const SUM_THREADS: usize = 256;
}

pub mod depthwise_columns {
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct ColumnsParams {
        pub p: super::params::Params,
        pub weights: u64,
        pub filter_step: u32,
        pub tap_step: u32,
        pub filters: super::Divisor,
        pub columns: super::Divisor,
        pub row_tiles: super::Divisor,
        pub multiplier: super::Divisor,
        pub spacing: super::Divisor,
        pub phases: super::Divisor,
        pub threads: u32,
        pub channels_are_adjacent: u32,
    }
}

pub mod depthwise_lines {
    pub const RUN: usize = 7;
    pub const THREADS: usize = 128;
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct LinesParams {
        pub p: super::params::Params,
        pub weights: u64,
        pub segments: super::Divisor,
        pub rows: super::Divisor,
        pub filters: super::Divisor,
        pub multiplier: super::Divisor,
        pub all_segments: u32,
        pub pitch: u32,
        pub reach: u32,
    }
}

pub mod depthwise_pixels {
    pub const CHANNELS: usize = 32;
    pub const ROWS: usize = 2;
    pub const COLUMNS: usize = 7;
    pub const MAX_THREADS: usize = 256;
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct PixelsParams {
        pub p: super::params::Params,
        pub weights: u64,
        pub chunks: super::Divisor,
        pub tiles_across: super::Divisor,
        pub tiles_down: super::Divisor,
        pub patch_width: super::Divisor,
        pub patch_pixels: u32,
        pub has_vectors: u32,
    }
}

pub mod depthwise_rows {
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct RowsParams {
        pub p: super::params::Params,
        pub weights: u64,
        pub runs: super::Divisor,
        pub row_tiles: super::Divisor,
        pub filters: super::Divisor,
        pub multiplier: super::Divisor,
        pub threads: u32,
        pub planes: super::Divisor,
        pub depth: super::volume::Depth,
    }
}

pub mod depthwise_walks {
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct WalksParams {
        pub p: super::params::Params,
        pub depth: super::volume::Depth,
        pub weights: u64,
        pub filter_step: u32,
        pub tap_steps: [u32; 3],
        pub deep: super::walk::Route,
        pub down: super::walk::Route,
        pub across: super::walk::Route,
        pub lanes: super::Divisor,
        pub columns: super::Divisor,
        pub phases: super::Divisor,
        pub row_tiles: super::Divisor,
        pub planes: super::Divisor,
        pub sets: super::Divisor,
        pub multiplier: super::Divisor,
        pub spacing: super::Divisor,
        pub dilation: super::Divisor,
        pub stride: u32,
        pub threads: u32,
    }
}

pub mod direct {
    pub const SIZE: usize = 3;
    pub const COLUMNS: usize = 2;
    pub const MAX_THREADS: usize = 512;
    pub const MAX_BLOCK_FILTERS: usize = 64;
}

pub mod general {
    pub const THREADS: usize = 128;
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct GeneralParams {
        pub p: super::params::Params,
        pub depth: super::volume::Depth,
        pub weights: super::master::Located,
        pub tiles: u64,
        pub deep: super::walk::Route,
        pub down: super::walk::Route,
        pub across: super::walk::Route,
        pub phases: [u32; 3],
        pub cells: [u32; 3],
    }
}

pub mod general_weights {
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct GeneralWeightsParams {
        pub p: super::params::Params,
        pub depth: super::volume::Depth,
        pub sums: u64,
        pub slices: u64,
        pub slice_pixels: u64,
    }
}

pub mod master {
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct Located {
        pub first: u64,
        pub group_step: u64,
        pub filter_step: u64,
        pub channel_step: u64,
        pub tap_steps: [u64; 3],
    }
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct Selected {
        pub weights: super::master::Located,
        pub groups: u32,
        pub group_filters: u32,
        pub group_channels: u32,
        pub window: u32,
        pub rows: super::Divisor,
        pub columns: super::Divisor,
        pub dtype: super::DType,
    }
}

pub mod pack {
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct PanelParams {
        pub from: super::master::Selected,
        pub panels: u64,
    }
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct BundleParams {
        pub panels: u64,
        pub target: u64,
        pub bundles: super::patch::Bundles,
        pub group_filters: u32,
        pub group_channels: u32,
        pub taps: u32,
        pub dtype: super::DType,
        pub values: u64,
    }
}

pub mod pack_rows {
    pub const ROW_THREADS: usize = 512;
    pub const TILE_VALUES: usize = 9216;
    pub const MOST_TILE_TAPS: usize = 64;
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct RowParams {
        pub from: super::master::Selected,
        pub splitting: super::SplitWeightsParams,
        pub target: u64,
        pub copy: u64,
        pub bias: u64,
        pub target_bias: u64,
        pub row_step: u64,
        pub tap_step: u64,
        pub phase_steps: [u64; 3],
        pub phases: [super::Divisor; 3],
        pub run: super::Divisor,
        pub group_rows: super::Divisor,
        pub tile_taps: super::Divisor,
        pub tile_middle: super::Divisor,
        pub tile_channels: u32,
        pub rows_are_closer: u32,
        pub bias_pitch: u32,
    }
}

pub mod params {
    pub const PANEL: usize = 8;
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct Strides {
        pub image: u64,
        pub channel: u64,
        pub row: u64,
        pub column: u64,
    }
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct Axis {
        pub input: u32,
        pub output: u32,
        pub filter: u32,
        pub stride: u32,
        pub dilation: u32,
        pub pad_before: u32,
    }
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct Params {
        pub input: u64,
        pub output: u64,
        pub panels: u64,
        pub epilogue: super::Epilogue,
        pub input_strides: super::params::Strides,
        pub output_strides: super::params::Strides,
        pub residual_strides: super::params::Strides,
        pub rows: super::params::Axis,
        pub columns: super::params::Axis,
        pub batch: u32,
        pub groups: u32,
        pub group_channels: u32,
        pub group_filters: u32,
        pub input_type: super::DType,
        pub output_type: super::DType,
        pub block_filters: u32,
    }
}

pub mod patch {
    pub const MAX_THREADS: usize = 256;
    pub const WARP_PIXELS: usize = 32;
    pub const SECTOR_FLOATS: usize = 8;
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct PatchParams {
        pub p: super::params::Params,
        pub weights: u64,
        pub bundles: super::patch::Bundles,
        pub filter_width: super::Divisor,
        pub patch_width: super::Divisor,
        pub patch_pixels: super::Divisor,
        pub tile_width: super::Divisor,
        pub tiles_across: super::Divisor,
        pub tiles_down: super::Divisor,
        pub block_chunks: super::Divisor,
        pub bundle_sets: super::Divisor,
        pub pixel_copies: super::Divisor,
        pub tile_height: u32,
        pub block_bundles: u32,
        pub pixel_pitch: u32,
        pub has_units: u32,
        pub has_vectors: u32,
        pub has_runs: u32,
        pub has_pairs: u32,
        pub turns_pixels: u32,
        pub warp_step: u32,
        pub taps: u32,
        pub filter_height: super::Divisor,
        pub planes: super::Divisor,
        pub depth: super::volume::Depth,
    }
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct Bundles {
        pub channels: u32,
        pub filters: u32,
        pub blocks: u32,
        pub steps: u32,
        pub chunks: super::Divisor,
        pub units: super::Divisor,
    }
}

pub mod patch_weights {
    pub const RUN: usize = 16;
}

pub mod phases {
    pub const THREADS: usize = 128;
    pub const CELLS: usize = 4;
    pub const PHASES: usize = 4;
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct CellAxis {
        pub cells: super::Divisor,
        pub phases: super::Divisor,
        pub shift: u32,
        pub inputs: u32,
        pub first_input: u32,
        pub leap: u32,
        pub step: u32,
        pub first_tap: u32,
        pub tap_step: u32,
    }
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct PhasesParams {
        pub p: super::params::Params,
        pub depth: super::volume::Depth,
        pub weights: super::master::Located,
        pub input_steps: [u64; 3],
        pub down: super::phases::CellAxis,
        pub across: super::phases::CellAxis,
        pub deep: super::walk::Route,
        pub lanes: super::Divisor,
        pub chunks: super::Divisor,
        pub sets: super::Divisor,
        pub phase_sets: super::Divisor,
        pub planes: super::Divisor,
        pub plane_taps: super::Divisor,
        pub filter_width: super::Divisor,
        pub channels: super::Divisor,
        pub tap_pitch: u32,
        pub slot_pitch: u32,
        pub has_vectors: u32,
        pub has_runs: u32,
        pub has_pairs: u32,
    }
}

pub mod pointwise {
    pub const RUN: usize = 8;
    pub const WARP_RUNS: usize = 8;
    pub const WARPS: usize = 4;
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct PointwiseParams {
        pub p: super::params::Params,
        pub weights: u64,
        pub plane_runs: super::Divisor,
        pub filter_tiles: super::Divisor,
        pub weights_pitch: u32,
        pub runs: u32,
    }
}

pub mod region {
    pub const REGION_AXES: usize = 5;
    pub const TILE_THREADS: usize = 256;
    pub const WALK_COPIES: usize = 16;
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct RegionAxis {
        pub stride: u64,
        pub copies: super::Divisor,
        pub step: u32,
        pub pitch: u32,
        pub coordinate: u32,
        pub scale: u32,
        pub back: u32,
        pub limit: u32,
    }
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct Region {
        pub tensor: u64,
        pub axes: [super::region::RegionAxis; REGION_AXES],
        pub walks: u32,
        pub abreast: u32,
        pub copy_bytes: u32,
    }
}

pub mod sliding_weights {
    pub const RUN: usize = 7;
}

pub mod volume {
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct Depth {
        pub input_stride: u64,
        pub output_stride: u64,
        pub residual_stride: u64,
        pub axis: super::params::Axis,
    }
}

pub mod walk {
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct Route {
        pub phases: super::Divisor,
        pub tap_step: super::Divisor,
        pub step: u32,
        pub leap: u32,
        pub is_transposed: u32,
    }
}

pub mod weight_tiles {
    pub const COLUMN: usize = 0;
    pub const ROW: usize = 1;
    pub const PLANE: usize = 2;
    pub const IMAGE: usize = 3;
    pub const CHANNEL: usize = 4;
    pub const FILTER: usize = 5;
    pub const MOST_CELLS: usize = 14;
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct TileAxis {
        pub phases: super::Divisor,
        pub tiles: super::Divisor,
        pub size: u32,
        pub outputs: u32,
        pub starts: super::Divisor,
        pub lines: super::Divisor,
        pub taps: u32,
        pub x_pitch: u32,
        pub dy_pitch: u32,
        pub tap_pitch: u32,
    }
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct TileParams {
        pub regions: [super::region::Region; 2],
        pub sums: u64,
        pub axes: [super::weight_tiles::TileAxis; CHANNEL],
        pub rounds: super::Divisor,
        pub channel_shares: super::Divisor,
        pub filter_shares: super::Divisor,
        pub group_shares: super::Divisor,
        pub share_groups: super::Divisor,
        pub bundles: super::Divisor,
        pub tasks: super::Divisor,
        pub adjacent_parts: super::Divisor,
        pub adjacent_channels: super::Divisor,
        pub run_phases: super::Divisor,
        pub line_phases: super::Divisor,
        pub tap_step: u32,
        pub share_channels: u32,
        pub share_filters: u32,
        pub groups: u32,
        pub group_channels: u32,
        pub group_filters: u32,
        pub slices: u32,
        pub tiles: u32,
        pub parts: u32,
        pub walks: u32,
        pub x_start: u32,
        pub dy_start: u32,
        pub stage_bytes: u32,
        pub channel_pitch: u32,
        pub filter_pitch: u32,
        pub x_cells: [u32; MOST_CELLS],
        pub dy_cells: [u32; MOST_CELLS],
        pub channel_step: u32,
        pub window_step: u32,
    }
}

pub mod windows {
    pub const THREADS: usize = 128;
    pub const PIXELS: usize = 4;
    pub const SECTOR_FLOATS: usize = 8;
    pub const MAX_BLOCK_FILTERS: usize = 64;
    pub const MAX_TERMS: usize = 27;
    #[derive(Debug, Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    pub struct WindowsParams {
        pub p: super::params::Params,
        pub depth: super::volume::Depth,
        pub offsets: [u64; MAX_TERMS],
        pub first_taps: [u32; 3],
        pub plane_blocks: super::Divisor,
        pub width: super::Divisor,
        pub height: super::Divisor,
        pub chunks: super::Divisor,
        pub period: super::Divisor,
        pub plane: u32,
    }
}
