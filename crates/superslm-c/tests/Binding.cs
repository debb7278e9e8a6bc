// Tests the C# binding on the golden files, and then prints what tokens.c does: mono Binding.exe GOLDEN_FOLDER MODEL

using System;
using System.IO;
using System.Linq;
using SuperSlm;

static class Binding {
    const string Order = @"{""type"": ""object"", ""required"": [""a""], ""properties"": {""a"": {""type"": ""string""}}}";
    static readonly RequestOptions Short = new RequestOptions { MaxTokens = 8 };
    static string folder;

    static byte[] Golden(string name) => File.ReadAllBytes(Path.Combine(folder, name));

    static void Check(bool holds, string what) {
        if (!holds) throw new Exception("failed: " + what);
    }

    static void Fails(Status status, string words, Action call) {
        try {
            call();
        } catch (SuperSlmException error) when (error.Status == status && error.Message.Contains(words)) {
            return;
        }
        throw new Exception("did not fail with: " + words);
    }

    static Reply Say(Sequence sequence, RequestOptions options) {
        sequence.Ask("Hi", options);
        var reply = sequence.Finish();
        sequence.Undo();
        return reply;
    }

    static bool Same(Reply one, Reply other) => one.Tokens.Length > 0 && one.Tokens.SequenceEqual(other.Tokens);

    static void ACastOutlivesItsOtherHandles(Model model) {
        var alone = model.NewSequence(new SequenceOptions { System = "A town. Mara." });
        alone.AddTurn("?", "!");
        Sequence[] members;
        using (var own = Model.Load(Golden("model.sslm"), new ModelOptions { Background = true }))
        using (var pool = Pool.New(own, 2, 80, 2, 64))
        using (var smith = pool.NewPrefix("A town. ").Extend("Mara.", new[] { "?", "!" })) {
            own.SetBackgroundShare(90);
            smith.Flush();
            members = new[] { smith.NewSequence(), smith.NewSequence() };
        }
        GC.Collect();
        GC.WaitForPendingFinalizers();
        foreach (var member in members) member.Ask("Hi", Short);
        Cast cast = Cast.New();
        Budget budget = Budget.Of(100);
        Fails(Status.InUse, "twice", () => cast.Step(new[] { members[0], members[0] }, budget));
        Check(members[0].TakeReply() == null && members[0].TakeSentence() == null, "nothing has come yet");
        string streamed = "";
        for (bool isWorking = true; isWorking; budget.Renew(100)) {
            isWorking = cast.Step(members, budget);
            members[0].ThrowIfFailed();
            streamed += members[0].TakeText();
        }
        Check(members[0].State == State.Finished, "it has finished");
        var reply = members[0].TakeReply();
        Check(Same(reply, Say(alone, Short)) && reply.Text == streamed, "a cast says what one character does");
        members[1].Dispose();
        try {
            cast.Step(members, budget);
            Check(false, "a disposed member is refused");
        } catch (ObjectDisposedException) {
            members[0].Step(budget);
        }
    }

    static void OptionsReachTheirFields(Model model) {
        var mara = model.NewSequence(new SequenceOptions());
        var plain = Say(mara, Short);
        Check(plain.Tokens.Length == 8 && plain.FinishReason == FinishReason.TokenLimit, "MaxTokens");
        Check(!Same(plain, Say(mara, new RequestOptions { MaxTokens = 8, Context = "Rain." })), "Context");
        Check(!Same(plain, Say(mara, new RequestOptions { MaxTokens = 8, Speaker = "Wren" })), "Speaker");
        Check(Say(mara, new RequestOptions { Rank = new[] { "a", "b" } }).Probabilities.Length == 2, "Rank");
        Check(Say(mara, new RequestOptions { Schema = Schema.FromJson(model, @"{""const"": ""é""}") }).Text == "\"é\"", "Schema");
        Check(Say(mara, new RequestOptions { MaxTokens = 8, Bans = Bans.Of("no such words") }).Tokens.Length == 8, "Bans");
        Fails(Status.InvalidArgument, "stop string", () => mara.Ask("Hi", new RequestOptions { Stops = new[] { "" } }));
        var gruff = model.NewSequence(new SequenceOptions { Adapter = Adapter.Load(model, Golden("adapter.sslm")) });
        Check(!Same(plain, Say(gruff, Short)), "Adapter");
        byte[] save = gruff.Save();
        gruff.Dispose();
        GC.Collect();
        GC.WaitForPendingFinalizers();
        model.NewSequence(new SequenceOptions()).Load(save);
        Fails(Status.InvalidArgument, "Rank", () => mara.Ask("Hi", new RequestOptions { Rank = new string[0] }));
        Fails(Status.InvalidArgument, "tag", () => mara.SetTags("thieves", ""));
        Fails(Status.InvalidArgument, "priority", () => mara.SetPriority(Priority.High + 1));
        Fails(Status.InvalidArgument, "temperature", () => model.NewSequence(new SequenceOptions { Sampler = Sampler.WithSeed(1, -1) }));
        Fails(Status.InvalidArgument, "Tokens is negative", () => model.NewSequence(new SequenceOptions { Tokens = -1 }));
        Fails(Status.InvalidArgument, "threads", () => Model.Selfcheck(new ModelOptions { Threads = 65 }));
        Fails(Status.InvalidArgument, "zero character", () => mara.Ask("Hi\0 there"));
        Fails(Status.File, "café", () => Model.Open("no café"));
        mara.Ask("Hi");
        Fails(Status.Busy, "busy", () => mara.Ask("Hi"));
        mara.Interrupt();
        Check(mara.Finish().FinishReason == FinishReason.Interrupted, "Interrupt");
    }

    static void ACallIsAnsweredAfterALoad(Model model) {
        var tools = Tools.FromJson(model, @"[{""name"": ""buy"", ""parameters"": " + Order + "}]");
        var odo = model.NewSequence(new SequenceOptions { Tools = tools });
        odo.Ask("Hi", new RequestOptions { Tools = tools.WithChoices("buy.a", "ale"), ToolChoice = ToolChoice.Required, MaxTokens = 70 });
        var call = odo.Finish().ToolCalls[0];
        Check(call.Name == "buy" && call.Arguments == @"{""a"": ""ale""}" && call.Probability < 0.5, "the call");
        odo.DropForgotten();
        var loaded = model.NewSequence(new SequenceOptions { Tools = tools });
        Fails(Status.Damaged, "save", () => loaded.Load(new byte[3]));
        Check(loaded.UnansweredCalls().Length == 0, "a new character has no calls");
        loaded.Load(odo.Save());
        Check(loaded.UnansweredCalls().Select(waiting => loaded.Answer(waiting, "Sold.")).ToArray().Last(), "it goes on");
    }

    static void ACharacterSearchesItsLore(Model model) {
        var embedder = Embedder.Load(Golden("word_piece.sslm"));
        Lore.Empty(embedder).Add("Gone.\n\nAn end");
        var lore = Lore.Load(embedder, Golden("lore.index"));
        foreach (var options in new[] { new SequenceOptions { Knows = lore }, new SequenceOptions { Remembers = embedder } }) {
            var wenna = model.NewSequence(options);
            wenna.Ask("An end", Short);
            Check(wenna.State == State.Recalling, "it recalls");
        }
    }

    static void Main(string[] arguments) {
        folder = arguments[0];
        Model.Selfcheck();
        Model plain = Model.Load(Golden("model.sslm")), caller = Model.Load(Golden("tools.sslm"));
        ACastOutlivesItsOtherHandles(plain);
        OptionsReachTheirFields(plain);
        ACallIsAnsweredAfterALoad(caller);
        ACharacterSearchesItsLore(caller);

        var zoe = Model.Open(arguments[1]).NewSequence(new SequenceOptions { System = "You are Zoë, a smith.", Sampler = Sampler.WithSeed(7) });
        zoe.Ask("Where is the café?", new RequestOptions { MaxTokens = 32 });
        Console.WriteLine("[" + string.Join(",", zoe.Finish().Tokens) + "]");
    }
}
