import { useEffect, useRef } from "preact/hooks";
import { AppBar } from "../shared/AppBar";
import { apiUrl } from "../shared/api";
import { Banner } from "../shared/surfaces";
import { PASSWORD } from "./Account";
import { call, checkSession, lapsed, REFRESH_MS, signedIn, useFetched } from "./api";
import { Form, Input, useDraft } from "./forms";
import type { SessionView, SignInWays } from "./types";
import { Heading } from "./widgets";

/** Why single sign-on failed. The hub writes it into the page with which it answers the provider's redirect. */
export const problem = document.querySelector<HTMLMetaElement>("meta[name=sign-in-problem]")?.content;
// That address holds a used code, and a reload would only complain of it.
if (problem) history.replaceState(null, "", "/");

export function SignIn() {
  const sso = useFetched<SignInWays>("sign-in").data?.sso;
  const [draft, bind] = useDraft({ name: "", password: "" });
  const signIn = async () => {
    signedIn(await call<SessionView>("POST", "session", draft));
    if (problem) location.reload();
  };
  return (
    <>
      <AppBar tabs={[]} />
      <main class="sign-in panel">
        <Heading title="Sign in" />
        {problem && <Banner level="error">{problem}</Banner>}
        {lapsed.value && (
          <Banner level="info">
            Your session has ended. Sign in, here or in another tab, to go on where you were.
          </Banner>
        )}
        {sso && (
          <>
            <a
              class="button primary"
              href={apiUrl(sso.url, { next: `/${location.search}${location.hash}` })}
              target={lapsed.value ? "_blank" : undefined}
            >
              Continue with {sso.label}
            </a>
            <p class="or muted">or with an account of this hub</p>
          </>
        )}
        <Form action="Sign in" onSubmit={signIn}>
          <Input label="User name" autocomplete="username" required autofocus {...bind("name")} />
          <Input label="Password" {...PASSWORD} {...bind("password")} />
        </Form>
      </main>
    </>
  );
}

/** Over a page whose session has ended. It is modal, since an open dialog of that page would make it inert. */
export function SignInAgain() {
  const cover = useRef<HTMLDialogElement>(null);
  const show = () => cover.current?.isConnected && cover.current.showModal();
  useEffect(() => {
    show();
    const timer = setInterval(() => document.hidden || checkSession(), REFRESH_MS);
    return () => clearInterval(timer);
  }, []);
  return (
    <dialog ref={cover} class="cover" aria-label="Sign in again" onClose={show}>
      <SignIn />
    </dialog>
  );
}
