//! ImageDecoder.

use std::sync::Once;

use image::DynamicImage;
use veronnx_onnx_ir::ops::{ImageDecoder, PixelFormat};
use veronnx_onnx_ir::{Result, Tensor};

use crate::context::{CpuContext, KernelContext};

/// The ITU-R BT.601 luma weights of red, green and blue, scaled by 2¹⁶.
const LUMA_WEIGHTS: [u32; 3] = [19_595, 38_470, 7_471];

pub(crate) fn run_image_decoder(_: &CpuContext, operator: &ImageDecoder, call: &KernelContext<'_>) -> Result<Tensor> {
    static JPEG_2000_HOOK: Once = Once::new();
    JPEG_2000_HOOK.call_once(|| _ = hayro_jpeg2000::integration::register_decoding_hook());
    // The specification requires an empty image if the bytes cannot be decoded.
    let image = image::load_from_memory(call.tensor(0)?.values()?).map(DynamicImage::into_rgb8).unwrap_or_default();
    let shape = [image.height() as usize, image.width() as usize, operator.channel_count()];
    let pixels = image.pixels().map(|pixel| pixel.0);
    let to_grayscale = |pixel: [u8; 3]| {
        ((pixel.iter().zip(LUMA_WEIGHTS).map(|(&channel, weight)| u32::from(channel) * weight).sum::<u32>()
            + (1 << 15))
            >> 16) as u8
    };
    let values = match operator.0 {
        PixelFormat::Rgb => pixels.flatten().collect(),
        PixelFormat::Bgr => pixels.flat_map(|[red, green, blue]| [blue, green, red]).collect(),
        PixelFormat::Grayscale => pixels.map(to_grayscale).collect(),
    };
    Tensor::new(&shape, values)
}
