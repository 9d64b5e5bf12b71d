//! Tests on hand-built TIFF and PNG files. `python/tests/test_images.py` covers those of other writers.

use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering};

use ::tiff::tags::Tag;
use flate2::write::ZlibEncoder;
use spotsne_core::{BytesSource, CallbackSource};

use super::*;

/// One IFD of a little-endian file. An empty chunk has the offset 0.
#[derive(Clone, Default)]
struct PageFixture {
    tags: Vec<(Tag, u32)>,
    descriptions: Vec<String>,
    chunks: Vec<Vec<u8>>,
}

impl PageFixture {
    fn new(height: u32, width: u32, chunks: Vec<Vec<u8>>) -> PageFixture {
        let tags = vec![(Tag::ImageLength, height), (Tag::ImageWidth, width), (Tag::BitsPerSample, 8)];
        PageFixture { tags, descriptions: Vec::new(), chunks }
    }

    fn with_tags(mut self, tags: &[(Tag, u32)]) -> PageFixture {
        self.tags.retain(|old| tags.iter().all(|new| new.0 != old.0));
        self.tags.extend(tags);
        self
    }
}

fn encode_tiff(pages: &[PageFixture]) -> Vec<u8> {
    let (mut file, mut link_offset) = (b"II*\0\0\0\0\0".to_vec(), 4);
    for page in pages {
        let mut append = |bytes: &[u8]| {
            file.extend(bytes);
            if bytes.is_empty() { 0 } else { (file.len() - bytes.len()) as u32 }
        };
        let offsets: Vec<u32> = page.chunks.iter().map(|chunk| append(chunk)).collect();
        let lengths: Vec<u32> = page.chunks.iter().map(|chunk| chunk.len() as u32).collect();
        let chunk_tags = match page.tags.iter().any(|tag| tag.0 == Tag::TileWidth) {
            true => [Tag::TileOffsets, Tag::TileByteCounts],
            false => [Tag::StripOffsets, Tag::StripByteCounts],
        };
        let mut entries: Vec<_> = page.tags.iter().map(|&(tag, value)| (tag, 4u16, 1, value)).collect();
        for (tag, values) in chunk_tags.into_iter().zip([offsets, lengths]) {
            let word = if let [value] = values[..] { value } else { append(bytemuck::cast_slice(&values)) };
            entries.push((tag, 4, values.len() as u32, word));
        }
        for text in &page.descriptions {
            entries.push((Tag::ImageDescription, 2, text.len() as u32, append(text.as_bytes())));
        }
        let ifd_offset = file.len() as u32;
        file[link_offset..][..4].copy_from_slice(&ifd_offset.to_le_bytes());
        file.extend((entries.len() as u16).to_le_bytes());
        for (tag, field_type, count, word) in entries {
            file.extend([tag.to_u16(), field_type].map(u16::to_le_bytes).as_flattened());
            file.extend([count, word].map(u32::to_le_bytes).as_flattened());
        }
        link_offset = file.len();
        file.extend([0; 4]);
    }
    file
}

fn deflate_bytes(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = ZlibEncoder::new(Vec::new(), Default::default());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
}

fn open_bytes(bytes: Vec<u8>) -> Result<Image> {
    Image::from_source(Arc::new(BytesSource::new("set/b.ome.tif", bytes)))
}

/// Returns all values in C order, by viewing the last two axes as y and x.
fn read_values(image: &Image) -> Vec<u32> {
    let (outer, &[height, width]) = image.shape.split_last_chunk().unwrap();
    let mut values = vec![0; image.shape.iter().product()];
    for (index, out) in ndarray::indices(outer).into_iter().zip(values.chunks_mut(height * width)) {
        let index = [ndarray::Dimension::slice(&index), &[0, 0]].concat();
        image.read_rows(&Plane { y_axis: outer.len(), x_axis: outer.len() + 1, index }, 0..height, out).unwrap();
    }
    values
}

/// Returns pages of 4 x 5 pixels, each filled with its index.
fn create_pages(page_count: u8, descriptions: &[&str]) -> Vec<PageFixture> {
    let mut pages: Vec<_> = (0..page_count).map(|index| PageFixture::new(4, 5, vec![vec![index; 20]])).collect();
    pages[0].descriptions = descriptions.iter().map(|text| text.to_string()).collect();
    pages
}

#[track_caller]
fn assert_layout(pages: &[PageFixture], axes: Option<&str>, outer_shape: &[usize], page_order: &[u32]) -> Image {
    let image = open_bytes(encode_tiff(pages)).unwrap();
    assert_eq!((image.axes.as_deref(), &image.shape), (axes, &[outer_shape, &[4, 5]].concat()));
    assert_eq!(read_values(&image).into_iter().step_by(20).collect::<Vec<_>>(), page_order);
    image
}

/// Each series is the attributes and the children of a `Pixels` element.
fn format_ome(root_attributes: &str, series: &[(&str, &str)]) -> String {
    let format_image = |(attributes, children): &(&str, &str)| {
        format!("<Image><Pixels DimensionOrder='XYCZT' SizeX='5' SizeY='4' {attributes}>{children}</Pixels></Image>")
    };
    format!("<OME {root_attributes}>{}</OME>", series.iter().map(format_image).collect::<String>())
}

#[test]
fn ome_file_of_a_set_has_only_its_own_planes() {
    let sizes = "SizeC='2' SizeZ='3' SizeT='2' SignificantBits='6'";
    let by_round = "<TiffData PlaneCount='6'><UUID FileName='a.ome.tif'>A</UUID></TiffData>\
        <TiffData FirstT='1' IFD='0' PlaneCount='6'><UUID FileName='B.ome.tif'>B</UUID></TiffData>";
    for root in ["UUID='B'", "", "UUID='stale'"] {
        let pages = create_pages(6, &[&format_ome(root, &[(sizes, by_round)])]);
        let image = assert_layout(&pages, Some("zcyx"), &[3, 2], &[0, 1, 2, 3, 4, 5]);
        assert_eq!(image.get_sample_type().get_max_value(), Some(63.0));
    }

    let format_plane = |(t, z, c): (usize, usize, usize)| {
        let uuid = ["A", "B"][c];
        format!("<TiffData FirstT='{t}' FirstZ='{z}' FirstC='{c}' IFD='{}'><UUID>{uuid}</UUID></TiffData>", z * 2 + t)
    };
    let by_channel: String = ndarray::indices((2, 3, 2)).into_iter().map(format_plane).collect();
    let pages = create_pages(6, &[&format_ome("UUID='B'", &[(sizes, &by_channel)])]);
    assert_layout(&pages, Some("tzyx"), &[2, 3], &[0, 2, 4, 1, 3, 5]);
}

#[test]
fn ome_series_are_distinguished_from_thumbnails() {
    let sizes = "SizeC='2' SizeZ='1' SizeT='1'";
    let series = [(sizes, "<TiffData IFD='2' PlaneCount='2'/>"), (sizes, "<TiffData IFD='0' PlaneCount='2'/>")];
    let image = assert_layout(&create_pages(4, &[&format_ome("", &series)]), None, &[2, 2], &[2, 3, 0, 1]);
    assert_eq!(image.ambiguity, Some(Ambiguity::Series(2)));

    let series =
        [("SizeC='1' SizeZ='1' SizeT='1'", "<TiffData IFD='0'/>"), (sizes, "<TiffData IFD='1' PlaneCount='2'/>")];
    let mut pages = create_pages(3, &[&format_ome("", &series)]);
    pages[0] = pages[0].clone().with_tags(&[(Tag::ImageLength, 2), (Tag::ImageWidth, 3), (Tag::Compression, 6)]);
    assert_eq!(assert_layout(&pages, Some("cyx"), &[2], &[1, 2]).ambiguity, None);

    pages[0] = pages[0].clone().with_tags(&[(Tag::ImageLength, 3), (Tag::Compression, 1)]);
    assert!(open_bytes(encode_tiff(&pages)).err().unwrap().message.contains("page 2 differs from the first"));
}

#[test]
fn imagej_order_is_used_unless_ome_xml_applies() {
    let imagej = "ImageJ=1.53c\nchannels=2\nslices=3\norder=zct\n";
    let ome = format_ome("", &[("SizeC='2' SizeZ='1' SizeT='3'", "<TiffData/>")]);
    let binary_only = "<OME><BinaryOnly MetadataFile='set.companion.ome'/></OME>";
    let order = [0, 1, 2, 3, 4, 5];
    assert_layout(&create_pages(6, &[imagej]), Some("czyx"), &[2, 3], &order);
    assert_layout(&create_pages(6, &[&imagej.replace("zct", "default")]), Some("zcyx"), &[3, 2], &order);
    assert_layout(&create_pages(6, &[&ome, imagej]), Some("tcyx"), &[3, 2], &order);
    assert_layout(&create_pages(6, &[imagej, &ome]), Some("tcyx"), &[3, 2], &order);
    assert_layout(&create_pages(6, &[binary_only, imagej]), Some("czyx"), &[2, 3], &order);
    for description in
        [binary_only, &ome.replace("'3'", "'2'"), &imagej.replace("=3", "=4"), &imagej.replace("zct", "q")]
    {
        let image = assert_layout(&create_pages(6, &[description]), None, &[6], &order);
        assert!(matches!(image.ambiguity, Some(Ambiguity::UnknownAxes(_))), "{description}");
    }
}

#[test]
fn absent_strips_and_tiles_are_zero() {
    let tiled = [(Tag::TileLength, 2), (Tag::TileWidth, 2)];
    for (compression, encode) in [(1, <[u8]>::to_vec as fn(&[u8]) -> Vec<u8>), (8, deflate_bytes)] {
        let strips = vec![encode(&[1, 2, 3]), Vec::new(), encode(&[7, 8, 9])];
        let tiles = vec![Vec::new(), encode(&[3, 99, 6, 99]), encode(&[7, 8, 99, 99]), Vec::new()];
        for (page, expected) in [
            (PageFixture::new(3, 3, strips).with_tags(&[(Tag::RowsPerStrip, 1)]), [1, 2, 3, 0, 0, 0, 7, 8, 9]),
            (PageFixture::new(3, 3, tiles).with_tags(&tiled), [0, 0, 3, 0, 0, 6, 7, 8, 0]),
        ] {
            let bytes = encode_tiff(&[page.with_tags(&[(Tag::Compression, compression)])]);
            assert_eq!(read_values(&open_bytes(bytes).unwrap()), expected);
        }
    }
}

#[test]
fn stored_samples_are_returned_whatever_their_interpretation() {
    let page = PageFixture::new(2, 3, vec![deflate_bytes(&[0x12, 0x34, 0x56, 0xab, 0xcd, 0xef])]);
    let bytes = [0x12, 0x34, 0x56, 0xab, 0xcd, 0xef];
    let cases: [(&[_], &[u32]); 5] = [
        (&[(Tag::PhotometricInterpretation, 0)], &bytes),
        (&[(Tag::PhotometricInterpretation, 3)], &bytes),
        (&[(Tag::BitsPerSample, 12), (Tag::ImageWidth, 2)], &[0x123, 0x456, 0xabc, 0xdef]),
        (&[(Tag::BitsPerSample, 4)], &[1, 2, 3, 5, 6, 0xa]),
        (&[(Tag::BitsPerSample, 1), (Tag::ImageWidth, 4)], &[0, 0, 0, 1, 0, 0, 1, 1]),
    ];
    for (tags, expected) in cases {
        let page = page.clone().with_tags(&[(Tag::Compression, 8)]).with_tags(tags);
        assert_eq!(read_values(&open_bytes(encode_tiff(&[page])).unwrap()), expected);
    }
}

#[test]
fn unsupported_and_corrupt_pages_are_rejected_by_name() {
    let cases: [(&[(Tag, u32)], &str); 5] = [
        (&[(Tag::Compression, 34925)], "LZMA"),
        (&[(Tag::Compression, 7), (Tag::BitsPerSample, 12)], "JPEG compression (7) of 12-bit samples"),
        (&[(Tag::PhotometricInterpretation, 6), (Tag::SamplesPerPixel, 3)], "YCbCr"),
        (&[(Tag::RowsPerStrip, 1)], "a page of 2 strips or tiles has 1 offsets"),
        (&[(Tag::ImageLength, 2000)], "it ends too early"),
    ];
    for (tags, expected) in cases {
        let bytes = encode_tiff(&[PageFixture::new(2, 2, vec![vec![0; 12]]).with_tags(tags)]);
        let message = open_bytes(bytes).err().expect(expected).message;
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn window_reads_only_the_tiles_that_it_overlaps() {
    let tags = [(Tag::TileLength, 16), (Tag::TileWidth, 16)];
    let page = PageFixture::new(64, 64, (0..16).map(|tile| vec![tile; 256]).collect()).with_tags(&tags);
    let (bytes, read_byte_count) = (bytes::Bytes::from(encode_tiff(&[page])), Arc::new(AtomicU64::new(0)));
    let (length, counter) = (bytes.len() as u64, read_byte_count.clone());
    let read = move |range: Range<u64>| {
        counter.fetch_add(range.end - range.start, Ordering::Relaxed);
        Ok(bytes.slice(range.start as usize..range.end as usize))
    };
    let image = Image::from_source(Arc::new(CallbackSource::new("tiled.tif", length, read))).unwrap();
    read_byte_count.store(0, Ordering::Relaxed);
    let mut values = [0.0; 6];
    image.read_window(&Plane { y_axis: 0, x_axis: 1, index: vec![0, 0] }, [17..19, 30..33], &mut values).unwrap();
    assert_eq!((values, read_byte_count.load(Ordering::Relaxed)), ([5.0, 5.0, 6.0, 5.0, 5.0, 6.0], 2 * 256));
}

#[test]
fn window_of_a_wide_array_matches_its_values() {
    let values: Vec<u32> = (0..9 * 20_000).collect();
    let image = open_bytes(npy::encode_array(&[9, 20_000], &values)).unwrap();
    for (y_axis, window) in [(0, [2..7, 100..140]), (0, [1..9, 9..19_999]), (1, [100..140, 2..7])] {
        let mut actual = vec![0u32; window[0].len() * window[1].len()];
        let plane = Plane { y_axis, x_axis: 1 - y_axis, index: vec![0, 0] };
        image.read_window(&plane, window.clone(), &mut actual).unwrap();
        let ([rows, columns], strides) = (window, [20_000, 1]);
        let expected = rows.flat_map(|y| columns.clone().map(move |x| y * strides[y_axis] + x * strides[1 - y_axis]));
        assert!(expected.map(|value| value as u32).eq(actual));
    }
}

#[test]
fn png_yields_grey_values_or_palette_indices() {
    use ::png::{BitDepth, ColorType};
    let cases: [(_, _, &[u8], &[u32]); 4] = [
        (ColorType::Grayscale, BitDepth::Sixteen, &[0, 1, 1, 0, 255, 255, 0, 0], &[1, 256, 65535, 0]),
        (ColorType::Grayscale, BitDepth::One, &[0x40, 0x80], &[0, 1, 1, 0]),
        (ColorType::Indexed, BitDepth::Four, &[0x1f, 0x30], &[1, 15, 3, 0]),
        (ColorType::GrayscaleAlpha, BitDepth::Eight, &[1, 2, 3, 4, 5, 6, 7, 8], &[1, 2, 3, 4, 5, 6, 7, 8]),
    ];
    for (colour, depth, rows, expected) in cases {
        let mut bytes = Vec::new();
        let mut encoder = ::png::Encoder::new(&mut bytes, 2, 2);
        encoder.set_color(colour);
        encoder.set_depth(depth);
        if colour == ColorType::Indexed {
            encoder.set_palette(vec![200; 48]);
        }
        encoder.write_header().unwrap().write_image_data(rows).unwrap();
        assert_eq!(read_values(&open_bytes(bytes).unwrap()), expected);
    }
}
