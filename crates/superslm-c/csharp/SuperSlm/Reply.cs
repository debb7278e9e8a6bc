// What comes of a request. These are plain values, and need no disposing.

using System;
using static SuperSlm.Interop;

namespace SuperSlm {
    /// <summary>Why a reply ended. The header's SslmFinish describes each value.</summary>
    public enum FinishReason : uint {
        End, TokenLimit, Full, Stop, Interrupted, ForcedShut, ToolCalls, SentenceLimit, MaxLength,
    }

    public sealed class Reply {
        /// <summary>Show it as you would a player's text: with rich text turned off.</summary>
        public string Text { get; }
        public int[] Tokens { get; }
        public FinishReason FinishReason { get; }
        public ToolCall[] ToolCalls { get; }
        /// <summary>For a ranking, the share of each option.</summary>
        public double[] Probabilities { get; }

        internal Reply(ReplyHandle reply) {
            Check(Native.sslm_reply_text(reply, out NativeArray text));
            Text = Interop.Text(text);
            Check(Native.sslm_reply_tokens(reply, out NativeArray tokens));
            Tokens = Interop.Tokens(tokens);
            Check(Native.sslm_reply_probabilities(reply, out NativeArray probabilities));
            Probabilities = Numbers(probabilities);
            Check(Native.sslm_reply_finish_reason(reply, out FinishReason reason));
            FinishReason = reason;
            Check(Native.sslm_reply_calls(reply, out CallsHandle calls));
            ToolCalls = ToolCall.All(calls);
        }
    }

    /// <summary>A character's wish to use a tool. It may be the wrong call, so check it before you act.</summary>
    public sealed class ToolCall {
        const uint NamePart = 0, ArgumentsPart = 1, ResultPart = 2;
        internal readonly CallsHandle Calls;
        internal readonly UIntPtr Index;

        public string Name => Part(NamePart);
        /// <summary>A JSON object.</summary>
        public string Arguments => Part(ArgumentsPart);
        /// <summary>How sure the model was, from 0 to 1.</summary>
        public double Probability { get; }
        internal bool IsAnswered => Part(ResultPart) != null;

        ToolCall(CallsHandle calls, int index) {
            Calls = calls;
            Index = (UIntPtr)index;
            Check(Native.sslm_calls_probability(Calls, Index, out double probability));
            Probability = probability;
        }

        internal static ToolCall[] All(CallsHandle calls) {
            Check(Native.sslm_calls_count(calls, out UIntPtr count));
            var all = new ToolCall[(int)count];
            for (int index = 0; index < all.Length; index++) all[index] = new ToolCall(calls, index);
            return all;
        }

        string Part(uint part) {
            Check(Native.sslm_calls_text(Calls, Index, part, out NativeArray text));
            return Text(text);
        }
    }

    internal sealed class ReplyHandle : Handle {
        public ReplyHandle() : base(Native.sslm_reply_free) {}
    }

    internal sealed class CallsHandle : Handle {
        public CallsHandle() : base(Native.sslm_calls_free) {}
    }

    internal sealed class TurnsHandle : Handle {
        public TurnsHandle() : base(Native.sslm_turns_free) {}
    }
}
