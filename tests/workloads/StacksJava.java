import java.util.TreeMap;

/** Keeps the interpreter, the compilers and the garbage collector busy for SECONDS. */
public class StacksJava {
    static int fill(int count) {
        TreeMap<String, Integer> map = new TreeMap<>();
        for (int i = 0; i < count; i++) {
            map.merge(Integer.toString(i * 31 % 1009), i, Integer::sum);
        }
        return map.size();
    }

    public static void main(String[] arguments) {
        long end = System.nanoTime() + (long) (Double.parseDouble(arguments[0]) * 1e9);
        long total = 0;
        while (System.nanoTime() < end) {
            total += fill(5000);
        }
        System.out.println(total);
    }
}
