/** Holds as many MB as its argument says, and prints the property `note`. */
class Fill {
    public static void main(String[] arguments) {
        byte[][] held = new byte[Integer.parseInt(arguments[0]) * 16][];
        for (int index = 0; index < held.length; index++) {
            held[index] = new byte[65536];
        }
        System.out.println("held " + held.length / 16 + " MB, note " + System.getProperty("note"));
    }
}
