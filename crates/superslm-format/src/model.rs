use std::collections::{BTreeMap, BTreeSet};

use crate::chat::ChatFormat;
use crate::container::Hashing;
use crate::vector::check_limit;
use crate::{
    AddedIndex, Bytes, Config, Container, EmbedderSettings, Fidelity, FormatError, Gains, Golden, Kind, Matrix,
    NamedSchema, Norm, Origin, PackedMatrix, Pieces, Projection, Tag, Vocabulary, WordRules, embedder, normalisation,
    pieces, vocabulary,
};

pub(crate) const CHECKED: &str = "the section was checked when the file was loaded";

/// A model or an embedder whose every section has been checked, so that its views cannot fail.
#[derive(Debug)]
pub struct ModelFile {
    container: Container,
    config: Config,
    chat_format: Option<ChatFormat>,
    goldens: Vec<Golden>,
    token_count: usize,
    longest_token: usize,
    added_index: AddedIndex,
    merge_starts: Vec<u32>,
    embedder: Option<EmbedderSettings>,
}

impl ModelFile {
    /// Checks `bytes`, whole.
    pub fn new(bytes: Bytes) -> Result<Self, FormatError> {
        Self::on_threads(bytes, Kind::Model, 1)
    }

    /// As [`new`](Self::new), for a model or an embedder, and starts threads to share the hashing, so that there are
    /// this many.
    pub fn on_threads(bytes: Bytes, kind: Kind, threads: usize) -> Result<Self, FormatError> {
        Self::check(Container::open(bytes, kind, Hashing::OnThreads(threads))?, kind)
    }

    /// The file of a model that is loaded already, such as a `superslm::Model`. It is neither copied nor hashed again.
    ///
    /// # Panics
    ///
    /// If those are not the bytes of a loaded model.
    pub fn of_loaded(model: &(impl AsRef<[u8]> + Clone + Send + Sync + 'static)) -> Self {
        let bytes = Bytes::new(model.clone()).expect("a loaded model's bytes are aligned");
        Container::open(bytes, Kind::Model, Hashing::Elsewhere)
            .and_then(|file| Self::check(file, Kind::Model))
            .expect(CHECKED)
    }

    fn check(container: Container, kind: Kind) -> Result<Self, FormatError> {
        let (config, mut known) = (Config::read(&container)?, BTreeSet::from([Tag::CONFIG.at(0), Tag::ORIGIN.at(0)]));
        Origin::read(&container)?;
        let (mut chat_format, mut goldens, mut embedder) = (None, Vec::new(), None);
        if kind == Kind::Embedder {
            embedder = Some(EmbedderSettings::read(&container, &config)?);
            known.extend(embedder::SECTIONS);
        } else if config.is_encoder() {
            return Err(Tag::CONFIG.at(0).error("has an encoder's layers, which only an embedder may"));
        } else {
            (chat_format, goldens) = (ChatFormat::read(&container)?, Golden::read_all(&container, &config)?);
            known.extend((0..NamedSchema::read_all(&container)?.len()).map(|index| Tag::SCHEMA.at(index)));
            Fidelity::read(&container)?;
            known.extend([Tag::CHAT.at(0), Tag::FIDELITY.at(0)]);
            known.extend((0..goldens.len()).map(|index| Tag::GOLDEN.at(index)));
        }

        let ((mut added_index, mut merge_starts), mut token_count, mut longest_token) = Default::default();
        if embedder.is_some() && container.get(pieces::RULES).is_some() {
            Pieces::check(&container, &config)?;
            known.extend(pieces::SECTIONS);
        } else {
            (added_index, merge_starts) = Vocabulary::index(&container, &config)?;
            let vocabulary = Vocabulary::read(&container, &added_index, &merge_starts)?;
            let lengths = (0..vocabulary.count() as u32).map(|token| vocabulary.token_bytes(token).len());
            (token_count, longest_token) = (vocabulary.count(), lengths.max().unwrap_or(0));
            known.extend(vocabulary::SECTIONS);
            known.extend(vocabulary.normalisation.iter().flat_map(|_| normalisation::SECTIONS));
        }
        let mut packed_rows = BTreeMap::new();
        for (layer, projection) in config.projections() {
            let id = projection.packed_tag().at(layer);
            if let Some(packed) = PackedMatrix::read(&container, id, config.shape(projection))? {
                packed_rows.insert(projection.tag().at(layer), packed.scales.len());
                known.insert(id);
            }
        }
        for (id, (rows, columns)) in config.matrices() {
            Matrix::read(&container, id, (rows - packed_rows.get(&id).unwrap_or(&0), columns))?;
            known.insert(id);
        }
        for (id, count) in config.gains() {
            check_limit(id, Gains::read(&container, id, count)?.values)?;
            known.insert(id);
        }
        for (id, count) in config.vectors() {
            check_limit(id, container.exactly(id, count as u64)?)?;
            known.insert(id);
        }
        if let Some(stranger) = container.sections().find(|section| !known.contains(&section.id)) {
            return Err(stranger.id.error("has no place in this model"));
        }
        Ok(Self {
            container,
            config,
            chat_format,
            goldens,
            token_count,
            longest_token,
            added_index,
            merge_starts,
            embedder,
        })
    }

    /// The header and the section table.
    pub fn container(&self) -> &Container {
        &self.container
    }

    /// The model's shape.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The chat format; a base model has none.
    pub fn chat_format(&self) -> Option<&ChatFormat> {
        self.chat_format.as_ref()
    }

    /// The stored runs.
    pub fn goldens(&self) -> &[Golden] {
        &self.goldens
    }

    /// The kind of checkpoint that it was made from, if the file says.
    pub fn origin(&self) -> Option<Origin<'_>> {
        Origin::read(&self.container).expect(CHECKED)
    }

    /// How far it is from that checkpoint, if the file says.
    pub fn fidelity(&self) -> Option<Fidelity> {
        Fidelity::read(&self.container).expect(CHECKED)
    }

    /// The stored schemas.
    pub fn schemas(&self) -> Vec<NamedSchema<&str>> {
        NamedSchema::read_all(&self.container).expect(CHECKED)
    }

    /// If it is an embedder, how that turns a text into a vector.
    pub fn embedder(&self) -> Option<&EmbedderSettings> {
        self.embedder.as_ref()
    }

    /// An embedder's rules for the words of a search.
    pub fn word_rules(&self) -> WordRules<'_> {
        WordRules::read(&self.container).expect(CHECKED)
    }

    /// The tokenizer of an embedder that has one of these, and so no [vocabulary](Self::vocabulary).
    pub fn pieces(&self) -> Option<Pieces<'_>> {
        self.container.get(pieces::RULES).map(|_| Pieces::read(&self.container).expect(CHECKED))
    }

    /// The tokenizer's tables.
    pub fn vocabulary(&self) -> Vocabulary<'_> {
        Vocabulary::read(&self.container, &self.added_index, &self.merge_starts).expect(CHECKED)
    }

    /// A hash of each token's bytes. Token ids mean the same in two models that agree on it.
    pub fn tokens_digest(&self) -> crate::Digest {
        crate::vocabulary::tokens_digest(&self.container)
    }

    /// How many tokens the tokenizer has. The head may have more rows, which are never sampled.
    pub fn token_count(&self) -> usize {
        self.token_count
    }

    /// The bytes in the longest token.
    pub fn longest_token(&self) -> usize {
        self.longest_token
    }

    /// One row for each token.
    pub fn embedding(&self) -> Matrix<'_> {
        self.table(Tag::EMBEDDING)
    }

    /// One row for each logit.
    pub fn head(&self) -> Matrix<'_> {
        self.table(if self.config.tied_head { Tag::EMBEDDING } else { Tag::HEAD })
    }

    /// A layer's weights: the first rows, if any are in 4 bits, and the rest.
    pub fn projection(&self, layer: usize, projection: Projection) -> (Option<PackedMatrix<'_>>, Matrix<'_>) {
        let shape @ (rows, columns) = self.config.shape(projection);
        let packed = PackedMatrix::read(&self.container, projection.packed_tag().at(layer), shape).expect(CHECKED);
        let rest = (rows - packed.map_or(0, |packed| packed.scales.len()), columns);
        (packed, Matrix::read(&self.container, projection.tag().at(layer), rest).expect(CHECKED))
    }

    /// Every packed matrix.
    pub fn packed(&self) -> impl Iterator<Item = PackedMatrix<'_>> {
        self.config.projections().filter_map(|(layer, projection)| self.projection(layer, projection).0)
    }

    /// The gains of one of [`Norm::all`].
    pub fn gains(&self, norm: Norm) -> Gains<'_> {
        Gains::read(&self.container, norm.section(), norm.width(&self.config)).expect(CHECKED)
    }

    /// The weights of a layer that has a convolution: one for each channel of each tap, from the earliest position.
    pub fn taps(&self, layer: usize) -> Gains<'_> {
        Gains::read(&self.container, Tag::TAPS.at(layer), self.config.taps(layer) * self.config.hidden).expect(CHECKED)
    }

    /// The bias of one of a layer's matrices, with 16 fraction bits.
    pub fn bias(&self, layer: usize, projection: Projection) -> Option<&[i32]> {
        let has_bias = self.config.layers[layer].has_bias(projection);
        has_bias.then(|| self.container.values(projection.bias_tag().at(layer)).expect(CHECKED))
    }

    /// What an encoder's norm adds after its gains, with 16 fraction bits.
    pub fn offsets(&self, norm: Norm) -> &[i32] {
        self.container.values(norm.offsets()).expect(CHECKED)
    }

    /// What an encoder adds to the embedding at each position, with 16 fraction bits.
    pub fn positions(&self) -> &[i32] {
        self.container.values(Tag::POSITIONS.at(0)).expect(CHECKED)
    }

    /// Half a head of cosines, then as many sines, with 30 fraction bits.
    pub fn rope(&self, table: u8, position: usize) -> &[i32] {
        let table: &[i32] = self.container.values(Tag::ROPE.at(table.into())).expect(CHECKED);
        &table[position * self.config.head_dim..][..self.config.head_dim]
    }

    fn table(&self, tag: Tag) -> Matrix<'_> {
        Matrix::read(&self.container, tag.at(0), (self.config.table_rows(), self.config.hidden)).expect(CHECKED)
    }
}
