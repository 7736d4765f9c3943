// The host provides these modules.
export default { external: [/^oarlock:/] };
