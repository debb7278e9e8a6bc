// The part of superslm.h that the binding uses. Nothing here needs reflection or a callback, which IL2CPP restricts.

using System;
using System.Runtime.InteropServices;

namespace SuperSlm {
    // Any of the header's SslmText, SslmBytes, SslmTokens, SslmNumbers and views.
    [StructLayout(LayoutKind.Sequential)]
    internal struct NativeArray {
        public IntPtr Data;
        public UIntPtr Length;
    }

    // These have only the fields up to the last that the binding sets, which their sizes tell the library.
    [StructLayout(LayoutKind.Sequential)]
    internal struct NativeModelOptions {
        public UIntPtr Size;
        public Backend Backend;
        public byte Background, NeverSpeculate;
        public UIntPtr Threads;
    }

    [StructLayout(LayoutKind.Sequential)]
    internal struct NativePoolOptions {
        public UIntPtr Size, Prefixes, PrefixTokens, Sequences, SequenceTokens;
    }

    [StructLayout(LayoutKind.Sequential)]
    internal struct NativePrefixOptions {
        public UIntPtr Size;
        public NativeArray Examples;
        public IntPtr Tools;
    }

    [StructLayout(LayoutKind.Sequential)]
    internal struct NativeSequenceOptions {
        public UIntPtr Size;
        public IntPtr System;
        public byte NeverForget;
        public UIntPtr Tokens;
        public IntPtr Decoder, Adapter, Tools, Knows, Remembers;
    }

    [StructLayout(LayoutKind.Sequential)]
    internal struct NativeRequestOptions {
        public UIntPtr Size;
        public ToolChoice ToolChoice;
        public byte WholeSentences, ShowSchema, WithProbability, Raw;
        public UIntPtr MaxTokens, MaxSentences, ThinkTokens;
        public IntPtr Context, Speaker, RecallFor;
        public NativeArray Stops, Rank;
        public IntPtr Decoder, Seed, Schema, Tools, Bans;
    }

    [StructLayout(LayoutKind.Sequential)]
    internal struct NativeRecallOptions {
        public UIntPtr Size;
        public NativeArray Tags;
    }

    // A C bool is declared as a byte, since the runtime would take a bool for four bytes.
    internal static class Native {
#if UNITY_IOS && !UNITY_EDITOR
        const string Library = "__Internal";
#else
        const string Library = "superslm_c";
#endif
        const CallingConvention C = CallingConvention.Cdecl;

        [DllImport(Library, CallingConvention = C)]
        internal static extern IntPtr sslm_last_error();
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_selfcheck(ref NativeModelOptions options);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_model_open(byte[] path, ref NativeModelOptions options, out Model model);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_model_load(NativeArray bytes, ref NativeModelOptions options, out Model model);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_model_set_background_share(Model model, uint percent);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_model_sequence(Model model, ref NativeSequenceOptions options, out Sequence sequence);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_adapter_load(Model model, NativeArray bytes, out Adapter adapter);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_embedder_load(NativeArray bytes, IntPtr options, out Embedder embedder);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_index_new(Embedder embedder, out Lore lore);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_index_load(Embedder embedder, NativeArray bytes, out Lore lore);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_index_add_document(Lore lore, byte[] text, NativeArray tags, IntPtr firstId, IntPtr count);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_decoder_new(uint kind, ulong seed, out Sampler decoder);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_decoder_set(Sampler decoder, uint setting, float value);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_schema_json(Model model, byte[] source, out Schema schema);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_tools_json(Model model, byte[] source, out Tools tools);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_tools_with_choices(Tools tools, byte[] field, NativeArray choices, out Tools narrowed);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_bans_new(NativeArray phrases, out Bans bans);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_pool_new(Model model, ref NativePoolOptions options, out Pool pool);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_pool_prefix(Pool pool, byte[] text, ref NativePrefixOptions options, out Prefix prefix);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_prefix_extend(Prefix prefix, byte[] text, ref NativePrefixOptions options, out Prefix extended);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_prefix_flush(Prefix prefix);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_prefix_sequence(Prefix prefix, ref NativeSequenceOptions options, out Sequence sequence);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_budget_new(uint microseconds, uint layers, out Budget budget);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_budget_renew(Budget budget, uint microseconds, uint layers);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_cast_new(out Cast cast);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_cast_step(Cast cast, NativeArray members, Budget budget, out uint step);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_sequence_ask(Sequence sequence, byte[] text, ref NativeRequestOptions options);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_sequence_add_turn(Sequence sequence, IntPtr speaker, IntPtr request, IntPtr reply);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_sequence_step(Sequence sequence, Budget budget, out uint step);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_sequence_state(Sequence sequence, out State state);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_sequence_take_text(Sequence sequence, out NativeArray text);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_sequence_take_sentence(Sequence sequence, out NativeArray sentence);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_sequence_take_reply(Sequence sequence, out ReplyHandle reply);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_sequence_finish(Sequence sequence, out ReplyHandle reply);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_sequence_take_error(Sequence sequence);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_sequence_answer_tool(Sequence sequence, CallsHandle calls, UIntPtr index, byte[] result, out byte goesOn);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_sequence_interrupt(Sequence sequence, IntPtr wasReplying);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_sequence_set_priority(Sequence sequence, Priority priority);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_sequence_set_recall(Sequence sequence, ref NativeRecallOptions options);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_sequence_undo(Sequence sequence);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_sequence_history(Sequence sequence, out TurnsHandle turns);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_sequence_take_forgotten(Sequence sequence, out TurnsHandle turns);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_sequence_save(Sequence sequence, out NativeArray save);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_sequence_load(Sequence sequence, NativeArray save);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_turns_count(TurnsHandle turns, out UIntPtr count);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_turns_calls(TurnsHandle turns, UIntPtr index, out CallsHandle calls);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_reply_text(ReplyHandle reply, out NativeArray text);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_reply_tokens(ReplyHandle reply, out NativeArray tokens);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_reply_probabilities(ReplyHandle reply, out NativeArray probabilities);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_reply_finish_reason(ReplyHandle reply, out FinishReason reason);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_reply_calls(ReplyHandle reply, out CallsHandle calls);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_calls_count(CallsHandle calls, out UIntPtr count);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_calls_text(CallsHandle calls, UIntPtr index, uint part, out NativeArray text);
        [DllImport(Library, CallingConvention = C)]
        internal static extern Status sslm_calls_probability(CallsHandle calls, UIntPtr index, out double probability);
        [DllImport(Library, CallingConvention = C)]
        internal static extern void sslm_text_free(ref NativeArray text);
        [DllImport(Library, CallingConvention = C)]
        internal static extern void sslm_bytes_free(ref NativeArray bytes);
        [DllImport(Library, CallingConvention = C)]
        internal static extern void sslm_tokens_free(ref NativeArray tokens);
        [DllImport(Library, CallingConvention = C)]
        internal static extern void sslm_numbers_free(ref NativeArray numbers);
        [DllImport(Library, CallingConvention = C)]
        internal static extern void sslm_model_free(IntPtr handle);
        [DllImport(Library, CallingConvention = C)]
        internal static extern void sslm_adapter_free(IntPtr handle);
        [DllImport(Library, CallingConvention = C)]
        internal static extern void sslm_embedder_free(IntPtr handle);
        [DllImport(Library, CallingConvention = C)]
        internal static extern void sslm_index_free(IntPtr handle);
        [DllImport(Library, CallingConvention = C)]
        internal static extern void sslm_decoder_free(IntPtr handle);
        [DllImport(Library, CallingConvention = C)]
        internal static extern void sslm_schema_free(IntPtr handle);
        [DllImport(Library, CallingConvention = C)]
        internal static extern void sslm_tools_free(IntPtr handle);
        [DllImport(Library, CallingConvention = C)]
        internal static extern void sslm_bans_free(IntPtr handle);
        [DllImport(Library, CallingConvention = C)]
        internal static extern void sslm_pool_free(IntPtr handle);
        [DllImport(Library, CallingConvention = C)]
        internal static extern void sslm_prefix_free(IntPtr handle);
        [DllImport(Library, CallingConvention = C)]
        internal static extern void sslm_budget_free(IntPtr handle);
        [DllImport(Library, CallingConvention = C)]
        internal static extern void sslm_cast_free(IntPtr handle);
        [DllImport(Library, CallingConvention = C)]
        internal static extern void sslm_sequence_free(IntPtr handle);
        [DllImport(Library, CallingConvention = C)]
        internal static extern void sslm_reply_free(IntPtr handle);
        [DllImport(Library, CallingConvention = C)]
        internal static extern void sslm_calls_free(IntPtr handle);
        [DllImport(Library, CallingConvention = C)]
        internal static extern void sslm_turns_free(IntPtr handle);
    }
}
