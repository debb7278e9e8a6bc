// What shapes a reply.

using System;
using static SuperSlm.Interop;

namespace SuperSlm {
    public enum ToolChoice : uint { Auto, Required, None }

    /// <summary>How a character should reply. The header's SslmRequestOptions describes each field.</summary>
    public struct RequestOptions {
        public int MaxTokens, MaxSentences;
        public string Context, Speaker;
        public string[] Stops, Rank;
        public Schema Schema;
        public Tools Tools;
        public ToolChoice ToolChoice;
        public Bans Bans;

        internal NativeRequestOptions ToNative(Loan loan) => new NativeRequestOptions {
            Size = SizeOf<NativeRequestOptions>(),
            ToolChoice = ToolChoice,
            MaxTokens = Count(MaxTokens, nameof(MaxTokens)),
            MaxSentences = Count(MaxSentences, nameof(MaxSentences)),
            Context = loan.Of(Context),
            Speaker = loan.Of(Speaker),
            Stops = loan.Texts(Stops),
            Rank = Rank?.Length != 0 ? loan.Texts(Rank)
                                     : throw new SuperSlmException(Status.InvalidArgument, "Rank has no options"),
            Schema = loan.Of(Schema),
            Tools = loan.Of(Tools),
            Bans = loan.Of(Bans),
        };
    }

    /// <summary>A decoder that picks tokens at random. Without one, each is the likeliest.</summary>
    public sealed class Sampler : Handle {
        const uint SampleKind = 2, TemperatureSetting = 0;

        Sampler() : base(Native.sslm_decoder_free) {}

        /// <summary>Give each character its own seed.</summary>
        public static Sampler WithSeed(ulong seed, float? temperature = null) {
            Check(Native.sslm_decoder_new(SampleKind, seed, out Sampler decoder));
            if (temperature.HasValue) Check(Native.sslm_decoder_set(decoder, TemperatureSetting, temperature.Value));
            return decoder;
        }
    }

    /// <summary>The form that a reply must have. Making one blocks.</summary>
    public sealed class Schema : Handle {
        Schema() : base(Native.sslm_schema_free) {}

        public static Schema FromJson(Model model, string source) {
            Check(Native.sslm_schema_json(model, Utf8(source), out Schema schema));
            return schema;
        }
    }

    /// <summary>Things that a character can do. Making them blocks.</summary>
    public sealed class Tools : Handle {
        Tools() : base(Native.sslm_tools_free) {}

        /// <summary>From a JSON list, in which each tool has a name, a description and parameters.</summary>
        public static Tools FromJson(Model model, string source) {
            Check(Native.sslm_tools_json(model, Utf8(source), out Tools tools));
            return tools;
        }

        /// <summary>A copy for one request, in which a field such as "buy.item" is one of the choices.</summary>
        public Tools WithChoices(string field, params string[] choices) {
            using (var loan = new Loan()) {
                Check(Native.sslm_tools_with_choices(this, Utf8(field), loan.Texts(choices), out Tools narrowed));
                return narrowed;
            }
        }
    }

    /// <summary>Words and phrases that a reply must not have.</summary>
    public sealed class Bans : Handle {
        Bans() : base(Native.sslm_bans_free) {}

        public static Bans Of(params string[] phrases) {
            using (var loan = new Loan()) {
                Check(Native.sslm_bans_new(loan.Texts(phrases), out Bans bans));
                return bans;
            }
        }
    }
}
