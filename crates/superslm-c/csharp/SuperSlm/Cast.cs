// Many characters, who share a prompt and a frame's time.

using System;
using System.Collections.Generic;
using static SuperSlm.Interop;

namespace SuperSlm {
    /// <summary>The time that the steps of one frame may take between them.</summary>
    public sealed class Budget : Handle {
        const uint Unlimited = uint.MaxValue;

        Budget() : base(Native.sslm_budget_free) {}

        public static Budget Of(uint microseconds) {
            Check(Native.sslm_budget_new(microseconds, Unlimited, out Budget budget));
            return budget;
        }

        /// <summary>Call it once in each frame: a spent budget buys nothing.</summary>
        public void Renew(uint microseconds) => Check(Native.sslm_budget_renew(this, microseconds, Unlimited));
    }

    /// <summary>Steps many sequences in batches. Keep one from frame to frame.</summary>
    public sealed class Cast : Handle {
        Cast() : base(Native.sslm_cast_free) {}

        public static Cast New() {
            Check(Native.sslm_cast_new(out Cast cast));
            return cast;
        }

        /// <summary>Says whether work is left. A member that fails is left out until its ThrowIfFailed.</summary>
        public bool Step(IReadOnlyList<Sequence> members, Budget budget) {
            using (var loan = new Loan()) {
                var pointers = new IntPtr[members.Count];
                for (int index = 0; index < pointers.Length; index++) pointers[index] = loan.Of(members[index]);
                Check(Native.sslm_cast_step(this, loan.Values(pointers), budget, out uint step));
                return step != 0;
            }
        }
    }

    /// <summary>Memory for prefixes and sequences.</summary>
    public sealed class Pool : Handle {
        Model model;

        Pool() : base(Native.sslm_pool_free) {}

        /// <summary>Allocates room for so many prefixes and sequences, of so many tokens each. It blocks.</summary>
        public static Pool New(Model model, int prefixes, int prefixTokens, int sequences, int sequenceTokens) {
            var options = new NativePoolOptions {
                Size = SizeOf<NativePoolOptions>(),
                Prefixes = Count(prefixes, nameof(prefixes)),
                PrefixTokens = Count(prefixTokens, nameof(prefixTokens)),
                Sequences = Count(sequences, nameof(sequences)),
                SequenceTokens = Count(sequenceTokens, nameof(sequenceTokens)),
            };
            Check(Native.sslm_pool_new(model, ref options, out Pool pool));
            pool.model = model;
            return pool;
        }

        public Prefix NewPrefix(string text, Tools tools = null) {
            using (var loan = new Loan()) {
                var options = Prefix.Options(loan, null, tools);
                Check(Native.sslm_pool_prefix(this, Utf8(text), ref options, out Prefix prefix));
                prefix.Model = model;
                return prefix;
            }
        }
    }

    /// <summary>Text that many sequences start with. It is prefilled and stored once.</summary>
    public sealed class Prefix : Handle {
        internal Model Model;

        Prefix() : base(Native.sslm_prefix_free) {}

        internal static NativePrefixOptions Options(Loan loan, string[] examples, Tools tools) =>
            new NativePrefixOptions {
                Size = SizeOf<NativePrefixOptions>(),
                Examples = loan.Texts(examples),
                Tools = loan.Of(tools),
            };

        /// <summary>Stacks more text on it. The examples are a request, its reply, another request, and so on.</summary>
        public Prefix Extend(string text, string[] examples = null, Tools tools = null) {
            using (var loan = new Loan()) {
                var options = Options(loan, examples, tools);
                Check(Native.sslm_prefix_extend(this, Utf8(text), ref options, out Prefix extended));
                extended.Model = Model;
                return extended;
            }
        }

        /// <summary>Prefills it now. It blocks.</summary>
        public void Flush() => Check(Native.sslm_prefix_flush(this));

        public Sequence NewSequence(SequenceOptions options = default(SequenceOptions)) {
            using (var loan = new Loan()) {
                var native = options.ToNative(loan);
                Check(Native.sslm_prefix_sequence(this, ref native, out Sequence sequence));
                sequence.Model = Model;
                return sequence;
            }
        }
    }
}
