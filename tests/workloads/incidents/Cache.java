import java.util.ArrayDeque;

/** Allocates steadily. Each line of input makes it keep nearly a heapful, or let that go again. */
public class Cache {
    static volatile boolean leaking;
    static final ArrayDeque<Object> entries = new ArrayDeque<>();

    static void handleRequest() {
        for (int i = 0; i < 5000; i++)
            entries.add(new byte[64]);
        while (entries.size() > (leaking ? 580_000 : 5000))
            entries.remove();
    }

    public static void main(String[] arguments) throws Exception {
        new Thread(() -> {
            for (var input = new java.util.Scanner(System.in); input.hasNextLine(); input.nextLine())
                leaking = !leaking;
        }).start();
        for (;;) {
            handleRequest();
            Thread.sleep(5);
        }
    }
}
