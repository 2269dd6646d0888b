import "../shared/styles";
import "./hub.css";
import "./forms.css";
import { render } from "preact";
import { App } from "./App";

render(<App />, document.body.appendChild(document.createElement("div")));
