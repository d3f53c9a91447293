//! A model that looks at the middle of each picture.

use base64::Engine as _;
use serde_json::Value;

/// Each picture of a chat, as its URL.
pub fn pictures(body: &Value) -> Vec<String> {
    let turns = body["messages"].as_array().into_iter().flatten();
    let parts = turns
        .filter_map(|turn| turn["content"].as_array())
        .flatten();
    parts
        .filter_map(|part| Some(part["image_url"]["url"].as_str()?.to_owned()))
        .collect()
}

/// Its width, its height and the colour in its middle.
pub fn look_at(url: &str) -> (u32, u32, &'static str) {
    let bytes = base64::engine::general_purpose::STANDARD
        .decode(url.split_once(',').unwrap().1)
        .unwrap();
    let mut reader = png::Decoder::new(std::io::Cursor::new(bytes))
        .read_info()
        .unwrap();
    let mut pixels = vec![0; reader.output_buffer_size().unwrap()];
    let frame = reader.next_frame(&mut pixels).unwrap();
    let middle = 3 * (frame.height / 2 * frame.width + frame.width / 2) as usize;
    let colours = [
        ([220, 20, 20], "red"),
        ([20, 50, 220], "blue"),
        ([20, 160, 40], "green"),
        ([250, 230, 20], "yellow"),
        ([130, 30, 170], "purple"),
        ([250, 130, 10], "orange"),
    ];
    let is_near = |colour: &[u8; 3]| {
        colour
            .iter()
            .zip(&pixels[middle..])
            .all(|(a, b)| a.abs_diff(*b) < 4)
    };
    let name = colours
        .iter()
        .find(|own| is_near(&own.0))
        .map_or("plain", |own| own.1);
    (frame.width, frame.height, name)
}
