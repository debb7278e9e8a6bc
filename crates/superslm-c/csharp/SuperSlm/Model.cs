// Models, and what is made for them. Making any of these blocks, so do it on a loading screen or in a task.

using System;
using System.Collections.Concurrent;
using static SuperSlm.Interop;

namespace SuperSlm {
    public enum Backend : uint { Cpu, Gpu, GpuOrCpu }

    /// <summary>How a model runs. Nothing here changes what it says.</summary>
    public struct ModelOptions {
        public Backend Backend;
        /// <summary>From 1, the default, to 64.</summary>
        public int Threads;
        /// <summary>Runs the model between steps too, on threads of its own.</summary>
        public bool Background;

        internal NativeModelOptions ToNative() => new NativeModelOptions {
            Size = SizeOf<NativeModelOptions>(),
            Backend = Backend,
            Background = Convert.ToByte(Background),
            Threads = Count(Threads, nameof(Threads)),
        };
    }

    /// <summary>An opened .sslm file.</summary>
    public sealed class Model : Handle {
        // A save finds its adapter only among those that are alive, which must not be up to the collector.
        internal readonly ConcurrentBag<Adapter> Adapters = new ConcurrentBag<Adapter>();

        Model() : base(Native.sslm_model_free) {}

        public static Model Open(string path, ModelOptions options = default(ModelOptions)) {
            var native = options.ToNative();
            Check(Native.sslm_model_open(Utf8(path), ref native, out Model model));
            return model;
        }

        public static Model Load(byte[] file, ModelOptions options = default(ModelOptions)) {
            var native = options.ToNative();
            using (var loan = new Loan()) {
                Check(Native.sslm_model_load(loan.Values(file), ref native, out Model model));
                return model;
            }
        }

        /// <summary>Throws unless this machine computes the same results as every other.</summary>
        public static void Selfcheck(ModelOptions options = default(ModelOptions)) {
            var native = options.ToNative();
            Check(Native.sslm_selfcheck(ref native));
        }

        /// <summary>Lets the background threads work for this percentage of the time. Zero pauses them.</summary>
        public void SetBackgroundShare(uint percent) => Check(Native.sslm_model_set_background_share(this, percent));

        /// <summary>Makes a character with memory of its own.</summary>
        public Sequence NewSequence(SequenceOptions options) {
            using (var loan = new Loan()) {
                var native = options.ToNative(loan);
                Check(Native.sslm_model_sequence(this, ref native, out Sequence sequence));
                sequence.Model = this;
                return sequence;
            }
        }
    }

    /// <summary>A small file of extra weights, which gives a character a voice. A save that uses one loads only
    /// while that is alive, so its model keeps it from the collector.</summary>
    public sealed class Adapter : Handle {
        Adapter() : base(Native.sslm_adapter_free) {}

        public static Adapter Load(Model model, byte[] file) {
            using (var loan = new Loan()) {
                Check(Native.sslm_adapter_load(model, loan.Values(file), out Adapter adapter));
                model.Adapters.Add(adapter);
                return adapter;
            }
        }
    }

    /// <summary>A tiny model that finds texts by their meaning.</summary>
    public sealed class Embedder : Handle {
        Embedder() : base(Native.sslm_embedder_free) {}

        public static Embedder Load(byte[] file) {
            using (var loan = new Loan()) {
                Check(Native.sslm_embedder_load(loan.Values(file), IntPtr.Zero, out Embedder embedder));
                return embedder;
            }
        }
    }

    /// <summary>An index of passages, in which a character looks things up.</summary>
    public sealed class Lore : Handle {
        Lore() : base(Native.sslm_index_free) {}

        public static Lore Empty(Embedder embedder) {
            Check(Native.sslm_index_new(embedder, out Lore lore));
            return lore;
        }

        /// <summary>From a file that the command `superslm index` wrote.</summary>
        public static Lore Load(Embedder embedder, byte[] file) {
            using (var loan = new Loan()) {
                Check(Native.sslm_index_load(embedder, loan.Values(file), out Lore lore));
                return lore;
            }
        }

        /// <summary>Adds each paragraph of a text.</summary>
        public void Add(string text) =>
            Check(Native.sslm_index_add_document(this, Utf8(text), new NativeArray(), IntPtr.Zero, IntPtr.Zero));
    }
}
