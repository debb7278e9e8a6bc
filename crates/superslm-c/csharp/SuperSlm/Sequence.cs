// One character's conversation.

using System;
using static SuperSlm.Interop;

namespace SuperSlm {
    /// <summary>What a sequence is doing. The header's SslmState describes each value.</summary>
    public enum State : uint { Idle, Recalling, Reading, Thinking, Replying, Finished, Saving, Failed }

    /// <summary>A sequence's share of a cast's work.</summary>
    public enum Priority : uint { Normal, Low, High }

    /// <summary>Who a character is. The header's SslmSequenceOptions describes each field.</summary>
    public struct SequenceOptions {
        public string System;
        public int Tokens;
        public Sampler Sampler;
        public Adapter Adapter;
        public Tools Tools;
        public Lore Knows;
        public Embedder Remembers;

        internal NativeSequenceOptions ToNative(Loan loan) => new NativeSequenceOptions {
            Size = SizeOf<NativeSequenceOptions>(),
            System = loan.Of(System),
            Tokens = Count(Tokens, nameof(Tokens)),
            Decoder = loan.Of(Sampler),
            Adapter = loan.Of(Adapter),
            Tools = loan.Of(Tools),
            Knows = loan.Of(Knows),
            Remembers = loan.Of(Remembers),
        };
    }

    /// <summary>One character's conversation. It serves one thread at a time.</summary>
    public sealed class Sequence : Handle {
        // Keeps the model's adapters alive.
        internal Model Model;

        Sequence() : base(Native.sslm_sequence_free) {}

        public State State {
            get {
                Check(Native.sslm_sequence_state(this, out State state));
                return state;
            }
        }

        /// <summary>Queues a turn, which the next steps answer. During a reply, interrupt that first.</summary>
        public void Ask(string text, RequestOptions options = default(RequestOptions)) {
            using (var loan = new Loan()) {
                var native = options.ToNative(loan);
                Check(Native.sslm_sequence_ask(this, Utf8(text), ref native));
            }
        }

        /// <summary>Adds a turn that the game wrote. Either the request or the reply may be null.</summary>
        public void AddTurn(string request, string reply, string speaker = null) {
            using (var loan = new Loan()) {
                Check(Native.sslm_sequence_add_turn(this, loan.Of(speaker), loan.Of(request), loan.Of(reply)));
            }
        }

        /// <summary>Works until the budget is spent, and says whether work is left. Call it in every frame.</summary>
        public bool Step(Budget budget) {
            Check(Native.sslm_sequence_step(this, budget, out uint step));
            return step != 0;
        }

        /// <summary>The text that has come since the last call, which is often empty.</summary>
        public string TakeText() {
            Check(Native.sslm_sequence_take_text(this, out NativeArray text));
            return Text(text);
        }

        /// <summary>The next whole sentence, or null.</summary>
        public string TakeSentence() {
            Check(Native.sslm_sequence_take_sentence(this, out NativeArray sentence));
            return Text(sentence);
        }

        /// <summary>The finished reply, or null.</summary>
        public Reply TakeReply() {
            // So that the frames of a reply leave no handles for the collector.
            if (State != State.Finished) return null;
            Check(Native.sslm_sequence_take_reply(this, out ReplyHandle reply));
            using (reply) return new Reply(reply);
        }

        /// <summary>Blocks until the reply is finished.</summary>
        public Reply Finish() {
            Check(Native.sslm_sequence_finish(this, out ReplyHandle reply));
            using (reply) return new Reply(reply);
        }

        /// <summary>Throws the error that stopped it in a cast, if there is one. The next step then tries again.</summary>
        public void ThrowIfFailed() => Check(Native.sslm_sequence_take_error(this));

        /// <summary>Gives a call its result, and says whether that was the last, so that the character goes on.</summary>
        public bool Answer(ToolCall call, string result) {
            Check(Native.sslm_sequence_answer_tool(this, call.Calls, call.Index, Utf8(result), out byte goesOn));
            return goesOn != 0;
        }

        /// <summary>The calls of the last turn that have no result, as after a load.</summary>
        public ToolCall[] UnansweredCalls() {
            Check(Native.sslm_sequence_history(this, out TurnsHandle turns));
            using (turns) {
                Check(Native.sslm_turns_count(turns, out UIntPtr count));
                if (count == UIntPtr.Zero) return new ToolCall[0];
                Check(Native.sslm_turns_calls(turns, count - 1, out CallsHandle calls));
                return Array.FindAll(ToolCall.All(calls), call => !call.IsAnswered);
            }
        }

        public void SetPriority(Priority priority) => Check(Native.sslm_sequence_set_priority(this, priority));

        /// <summary>Lets it know the passages of its lore that have one of these tags, besides those with none.</summary>
        public void SetTags(params string[] tags) {
            using (var loan = new Loan()) {
                var options = new NativeRecallOptions { Size = SizeOf<NativeRecallOptions>(), Tags = loan.Texts(tags) };
                Check(Native.sslm_sequence_set_recall(this, ref options));
            }
        }

        /// <summary>Ends the reply under way, and keeps what was said.</summary>
        public void Interrupt() => Check(Native.sslm_sequence_interrupt(this, IntPtr.Zero));

        /// <summary>Removes the last turn, even if it is under way.</summary>
        public void Undo() => Check(Native.sslm_sequence_undo(this));

        /// <summary>Drops the text of the turns that it has forgotten, which otherwise stays in its saves.</summary>
        public void DropForgotten() {
            Check(Native.sslm_sequence_take_forgotten(this, out TurnsHandle turns));
            turns.Dispose();
        }

        /// <summary>A save of some kilobytes. It can be made at any moment.</summary>
        public byte[] Save() {
            Check(Native.sslm_sequence_save(this, out NativeArray save));
            return Bytes(save);
        }

        /// <summary>Replaces the conversation with a saved one. If it throws, nothing has changed.</summary>
        public void Load(byte[] save) {
            using (var loan = new Loan()) Check(Native.sslm_sequence_load(this, loan.Values(save)));
        }
    }
}
