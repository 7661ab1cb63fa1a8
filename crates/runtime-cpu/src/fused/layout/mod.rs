//! Convolutions with constant filters, and the nodes between them, in the channels-last (NHWC) layout.

pub(super) mod conv;
mod conversion;
mod pooling;
mod shapes;

pub(crate) use conv::build_conv_layer_kernel;
pub(super) use conversion::convert_to_channels_last;
pub(crate) use pooling::run_channels_last_pool;
