// A smith answers one line, on 2 ms a frame: mono Talk.exe MODEL PROMPT

using System;
using System.Linq;
using SuperSlm;

static class Talk {
    static int Main(string[] arguments) {
        if (arguments.Length != 2) {
            Console.Error.WriteLine("usage: Talk MODEL PROMPT");
            return 1;
        }
        try {
            using (var model = Model.Open(arguments[0], new ModelOptions { Threads = 2 }))
            using (var mara = model.NewSequence(new SequenceOptions { System = "You are Mara, a village blacksmith." }))
            using (var budget = Budget.Of(2000)) {
                mara.Ask(arguments[1], new RequestOptions { MaxSentences = 2 });
                // In Unity, the body of this loop is Update.
                while (mara.TakeReply() == null) {
                    budget.Renew(2000);
                    mara.Step(budget);
                    // A control character could command the terminal.
                    Console.Write(mara.TakeText().Where(letter => letter == '\n' || !char.IsControl(letter)).ToArray());
                }
                Console.WriteLine();
                return 0;
            }
        } catch (SuperSlmException error) {
            Console.Error.WriteLine("error: " + error.Message);
            return 1;
        }
    }
}
