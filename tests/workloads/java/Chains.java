import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.concurrent.Semaphore;

/**
 * Java with known call chains. It prints its thread's id, and answers each line "TASK SECONDS" when
 * the task has used that much CPU time. Arguments: the library built from chains_jni.c, and the
 * class file of Twin0000. The tests take the allowed calls from the comments "calls NAME...".
 */
public class Chains {
    static final ThreadMXBean THREADS = ManagementFactory.getThreadMXBean();
    static final Shape[] SHAPES = {new Line(), new Square(), new Cube()};
    static final byte[] FROM = new byte[1 << 16], TO = new byte[1 << 16];
    static byte[] twinClass;
    static Runnable twin;
    static int twinNumber;
    static volatile long sink;
    static final Semaphore TURNS = new Semaphore(0);

    static native int threadId();

    static native long down(int rounds);

    static native void corrupt(double seconds);

    interface Shape {
        long size(long side);
    }

    static class Line implements Shape {
        public long size(long side) {
            return side + 1;
        }
    }

    static class Square implements Shape {
        public long size(long side) {
            return side * side + 1;
        }
    }

    static class Cube implements Shape {
        public long size(long side) {
            return side * side * side + 1;
        }
    }

    static long inner(long seed) {
        // A loop that can be counted may have no safepoint, and then nothing says that it was inlined.
        for (long i = 0; i < 3000; i += 1 + (seed & 1)) seed = seed * 31 + (i ^ seed >> 7);
        return seed;
    }

    static long middle(long seed) {
        return inner(seed) + 1; // calls inner
    }

    static long outer(long seed) {
        return middle(seed) + 1; // calls middle
    }

    static void inlined() {
        for (int i = 0; i < 100; i++) sink = outer(i); // calls outer
    }

    static int fibonacci(int n) {
        return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); // calls fibonacci
    }

    static void recursive() {
        sink = fibonacci(22); // calls fibonacci
    }

    static void virtual() {
        long side = 1;
        for (int i = 0; i < 30000; i++) side = SHAPES[i % 3].size(side); // calls size
        sink = side;
    }

    static void copy() {
        for (int i = 0; i < 100; i++) System.arraycopy(FROM, 0, TO, 0, 60000 + i);
    }

    static long up(long seed) {
        return inner(seed); // calls inner
    }

    static void jni() {
        sink = down(50); // calls down
    }

    static void allocate() {
        for (int i = 0; i < 100; i++) sink = new long[4000 + i].clone().length;
    }

    static class TwinLoader extends ClassLoader {
        Class<?> define(int number) {
            String text = new String(twinClass, StandardCharsets.ISO_8859_1);
            String name = "Twin" + Integer.toString(10000 + number).substring(1);
            text = text.replace("Twin0000", name);
            byte[] bytes = text.getBytes(StandardCharsets.ISO_8859_1);
            return defineClass(name, bytes, 0, bytes.length);
        }
    }

    static void via0(Runnable twin) {
        twin.run(); // calls run
    }

    static void via1(Runnable twin) {
        twin.run(); // calls run
    }

    static void via2(Runnable twin) {
        twin.run(); // calls run
    }

    /** TwinN runs in via(N % 3). */
    static void twin() {
        for (int i = 0; i < (twinNumber % 8 == 0 ? 400 : 80); i++) {
            if (twinNumber % 3 == 0) via0(twin); // calls via0
            if (twinNumber % 3 == 1) via1(twin); // calls via1
            if (twinNumber % 3 == 2) via2(twin); // calls via2
        }
    }

    /** Classes that differ only in name, each in its predecessor's place. */
    @SuppressWarnings("deprecation")
    static void nextTwin() throws Exception {
        twin = null;
        System.gc();
        twinNumber = (twinNumber + 1) % 10000;
        twin = (Runnable) new TwinLoader().define(twinNumber).newInstance(); // calls define <init>
        twin(); // calls twin
    }

    static synchronized long fail(int depth) {
        if (depth == 0) throw new IllegalStateException();
        return fail(depth - 1) + 1; // calls fail
    }

    static void exceptions() {
        for (int i = 0; i < 20; i++) {
            try {
                sink = fail(5); // calls fail
            } catch (IllegalStateException expected) {
                sink = i;
            }
        }
    }

    static void pause() throws InterruptedException {
        Thread.sleep(300);
    }

    static void step(String task) throws Exception {
        boolean all = task.equals("all") || task.equals("churn");
        if (all || task.equals("inlined")) inlined(); // calls inlined
        if (all || task.equals("recursive")) recursive(); // calls recursive
        if (all || task.equals("virtual")) virtual(); // calls virtual
        if (all || task.equals("copy")) copy(); // calls copy
        if (all || task.equals("jni")) jni(); // calls jni
        if (all) allocate(); // calls allocate
        if (all || task.equals("exceptions")) exceptions(); // calls exceptions
        if (task.equals("twin")) twin(); // calls twin
        if (task.equals("nextTwin")) nextTwin(); // calls nextTwin
        if (task.equals("pause")) pause(); // calls pause
    }

    /** Takes a turn for each 40 ms of the main thread's, which its collections would else starve. */
    static class Churn extends Thread {
        public void run() {
            try {
                for (TURNS.acquire(); ; TURNS.acquire()) nextTwin(); // calls nextTwin
            } catch (Exception error) {
                throw new IllegalStateException(error);
            }
        }
    }

    static void work(String task, double seconds) throws Exception {
        long now = THREADS.getCurrentThreadCpuTime(), end = now + (long) (seconds * 1e9), turn = now;
        if (task.equals("corrupt")) corrupt(seconds); // calls corrupt
        do {
            if (task.equals("churn") && now >= turn) {
                TURNS.release();
                turn = now + 40_000_000;
            }
            step(task); // calls step
        } while ((now = THREADS.getCurrentThreadCpuTime()) < end);
        TURNS.drainPermits();
    }

    public static void main(String[] arguments) throws Exception {
        BufferedReader in = new BufferedReader(new InputStreamReader(System.in));
        System.load(arguments[0]);
        twinClass = Files.readAllBytes(Paths.get(arguments[1]));
        Thread churn = new Churn(); // calls <init>
        churn.setDaemon(true);
        churn.start();
        System.out.println(threadId()); // calls threadId
        for (String line; (line = in.readLine()) != null; ) {
            String[] words = line.split(" ");
            work(words[0], Double.parseDouble(words[1])); // calls work
            System.out.println("done");
        }
    }
}
