// Moves values across the boundary.

using System;
using System.Collections.Generic;
using System.Runtime.InteropServices;
using System.Text;

namespace SuperSlm {
    /// <summary>What went wrong. The header's SslmStatus describes each value.</summary>
    public enum Status : uint {
        Ok, InvalidArgument, InUse, Panic, File, Damaged, OutOfMemory, PoolFull, TooLong, Busy, NothingAsked, Schema,
        OtherModel, Unsupported, NoGpu, DeviceLost, Threads, Mismatch,
    }

    /// <summary>A call failed. The objects that it was given are still usable.</summary>
    public sealed class SuperSlmException : Exception {
        public Status Status { get; }

        internal SuperSlmException(Status status, string message) : base(message) { Status = status; }
    }

    /// <summary>Something that the library owns. Dispose of these in any order, or leave them to the collector.</summary>
    public abstract class Handle : SafeHandle {
        readonly Action<IntPtr> free;

        internal Handle(Action<IntPtr> free) : base(IntPtr.Zero, true) { this.free = free; }

        public override bool IsInvalid => handle == IntPtr.Zero;

        protected override bool ReleaseHandle() {
            free(handle);
            return true;
        }
    }

    // Keeps what one call points to alive and in place, where that is inside a struct and the runtime does not.
    internal sealed class Loan : IDisposable {
        readonly List<GCHandle> pinned = new List<GCHandle>();
        readonly List<Handle> held = new List<Handle>();

        public IntPtr Of(Handle handle) {
            if (handle == null) return IntPtr.Zero;
            bool isHeld = false;
            handle.DangerousAddRef(ref isHeld);
            held.Add(handle);
            return handle.DangerousGetHandle();
        }

        public IntPtr Of(string text) => text == null ? IntPtr.Zero : Values(Interop.Utf8(text)).Data;

        public NativeArray Texts(string[] texts) =>
            texts == null ? new NativeArray() : Values(Array.ConvertAll(texts, Of));

        public NativeArray Values(Array values) {
            if (values == null) throw new ArgumentNullException(nameof(values));
            var pin = GCHandle.Alloc(values, GCHandleType.Pinned);
            pinned.Add(pin);
            return new NativeArray { Data = pin.AddrOfPinnedObject(), Length = (UIntPtr)values.Length };
        }

        public void Dispose() {
            foreach (var pin in pinned) pin.Free();
            foreach (var handle in held) handle.DangerousRelease();
        }
    }

    internal static class Interop {
        public static void Check(Status status) {
            if (status == Status.Ok) return;
            IntPtr message = Native.sslm_last_error();
            int length = 0;
            while (Marshal.ReadByte(message, length) != 0) length++;
            throw new SuperSlmException(status, Encoding.UTF8.GetString(Copy(message, length)));
        }

        public static byte[] Utf8(string text) {
            if (text == null) throw new ArgumentNullException(nameof(text));
            // C would take it for the end of the text.
            if (text.IndexOf('\0') >= 0) {
                throw new SuperSlmException(Status.InvalidArgument, "the text has a zero character in it");
            }
            return Encoding.UTF8.GetBytes(text + "\0");
        }

        public static UIntPtr Count(int count, string name) =>
            count >= 0 ? (UIntPtr)count : throw new SuperSlmException(Status.InvalidArgument, name + " is negative");

        public static UIntPtr SizeOf<T>() => (UIntPtr)Marshal.SizeOf<T>();

        // Each of these frees what it is given.
        public static string Text(NativeArray text) {
            try {
                if (text.Data == IntPtr.Zero) return null;
                return text.Length == UIntPtr.Zero ? "" : Encoding.UTF8.GetString(Copy(text.Data, (int)text.Length));
            } finally {
                Native.sslm_text_free(ref text);
            }
        }

        public static byte[] Bytes(NativeArray bytes) {
            try {
                return Copy(bytes.Data, (int)bytes.Length);
            } finally {
                Native.sslm_bytes_free(ref bytes);
            }
        }

        public static int[] Tokens(NativeArray tokens) {
            var copy = new int[(int)tokens.Length];
            Marshal.Copy(tokens.Data, copy, 0, copy.Length);
            Native.sslm_tokens_free(ref tokens);
            return copy;
        }

        public static double[] Numbers(NativeArray numbers) {
            var copy = new double[(int)numbers.Length];
            Marshal.Copy(numbers.Data, copy, 0, copy.Length);
            Native.sslm_numbers_free(ref numbers);
            return copy;
        }

        static byte[] Copy(IntPtr data, int length) {
            var copy = new byte[length];
            Marshal.Copy(data, copy, 0, length);
            return copy;
        }
    }
}
